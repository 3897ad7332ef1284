// megalith._core: engine.h for Python. python/megalith/_core.pyi has its types. Flags, paths and
// generated text cross as bytes, since none of them need be UTF-8.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <stdexcept>

#include "python/engine.h"

namespace megalith::python {
namespace {

namespace nb = nanobind;

/// Python's signal handlers make system calls fail with EINTR, so that they run soon. They cannot
/// run during a call of the engine anyway, and there that failure would end the run.
class RestartSystemCalls {
 public:
  RestartSystemCalls() {
    for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGALRM}) {
      if (set_restart(number, true)) changed_.push_back(number);
    }
  }
  RestartSystemCalls(const RestartSystemCalls&) = delete;
  RestartSystemCalls& operator=(const RestartSystemCalls&) = delete;
  ~RestartSystemCalls() {
    for (const int number : changed_) set_restart(number, false);
  }

 private:
  /// Returns whether that was a change.
  static bool set_restart(int number, bool restarts) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (((action.sa_flags & SA_RESTART) != 0) == restarts) return false;
    action.sa_flags ^= SA_RESTART;
    return sigaction(number, &action, nullptr) == 0;
  }

  std::vector<int> changed_;
};

using LongCall = nb::call_guard<RestartSystemCalls, nb::gil_scoped_release>;

template <class Action>
auto long_call(const Action& action) {
  const RestartSystemCalls restart;
  const nb::gil_scoped_release released;
  return action();
}

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

Flags to_flags(const nb::list& words) {
  Flags flags;
  for (const nb::handle word : words) flags.push_back(to_string(nb::cast<nb::bytes>(word)));
  return flags;
}

/// A signal handler has raised. It is not a std::exception, so that the engine lets it through.
struct Interrupted {};

nb::bytes generate_text(const nb::list& words) {
  const Flags flags = to_flags(words);
  std::string text;
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_check = Clock::now();
  const auto write = [&](std::string_view piece) {
    text += piece;
    // While another thread runs Python, each wait for the GIL takes 5 ms.
    if (Clock::now() < next_check) return;
    next_check = Clock::now() + std::chrono::milliseconds(100);
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw Interrupted();
  };
  try {
    long_call([&] { generate(flags, write); });
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
  return to_bytes(text);
}

void set_error(PyObject* type, const char* message) {
  const nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "replace"));
  PyErr_SetObject(type, text.ptr());
}

/// nanobind's own translation needs messages in UTF-8, and ours quote users' files.
void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const std::invalid_argument& error) {
  set_error(PyExc_ValueError, error.what());
} catch (const std::runtime_error& error) {
  set_error(PyExc_RuntimeError, error.what());
}

void bind_runs(nb::module_& module) {
  module.def("open_run", [](RunNumber run, const nb::list& words, bool is_quiet) {
    const Flags flags = to_flags(words);
    long_call([&] { open_run(run, flags, is_quiet); });
  });
  module.def("step", step, LongCall());
  module.def("evaluate", evaluate, LongCall());
  module.def("save", [](RunNumber run) { return to_bytes(long_call([&] { return save(run); })); });
  module.def("finish", finish, LongCall());
  module.def("rank_and_world_size", rank_and_world_size, LongCall());
  module.def("leave", leave, LongCall());
  module.def("generate", generate_text);
  module.def("plan", [](const nb::list& words) {
    const Flags flags = to_flags(words);
    return long_call([&] { return plan(flags); });
  });
}

template <class Element, size_t kDimensions>
using Array = nb::ndarray<Element, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;

void bind_files(nb::module_& module) {
  nb::class_<CheckpointTensors>(module, "CheckpointTensors")
      .def(
          "__init__",
          [](CheckpointTensors* self, const nb::bytes& path, bool of_optimizer, bool verifies) {
            const std::string folder = to_string(path);
            long_call([&] { new (self) CheckpointTensors(folder, of_optimizer, verifies); });
          },
          nb::arg("path"), nb::arg("of_optimizer"), nb::arg("verifies"))
      .def("shapes", &CheckpointTensors::shapes)
      .def("read", [](const CheckpointTensors& self, const std::string& name, MatrixSize corner,
                      const Array<float, 2>& out) {
        long_call([&] { self.read(name, corner, {out.shape(0), out.shape(1)}, out.data()); });
      });
  nb::class_<Documents>(module, "Documents")
      .def("__init__", [](Documents* self,
                          const nb::bytes& prefix) { new (self) Documents(to_string(prefix)); })
      .def("count", &Documents::count)
      .def("token_count", &Documents::token_count)
      .def("warnings", &Documents::warnings)
      .def("locate", &Documents::locate)
      .def("read", [](const Documents& self, int64_t first_token, const Array<int64_t, 1>& ids) {
        const nb::gil_scoped_release released;
        self.read(first_token, {ids.data(), ids.size()});
      });
}

}  // namespace
}  // namespace megalith::python

NB_MODULE(_core, module) {  // NOLINT: the macro's names and parameters are nanobind's.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(megalith::python::translate);
  module.attr("version") = MEGALITH_VERSION;
  megalith::python::bind_runs(module);
  megalith::python::bind_files(module);
}
