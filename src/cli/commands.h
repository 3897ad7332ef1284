// The program's commands. They report failure by throwing. A command that takes the World runs on
// every rank; the others run only on rank 0.
#pragma once

#include <span>
#include <string>

namespace megalith {
class World;
}

namespace megalith::cli {

/// The arguments after the command's name.
using Arguments = std::span<const std::string>;

void run_tokenizer(Arguments arguments);
void run_preprocess(Arguments arguments, World& world);
void run_train(Arguments arguments, World& world);
void run_launch(Arguments arguments, World& world);
void run_samples(Arguments arguments);
void run_plan(Arguments arguments);
void run_eval(Arguments arguments, World& world);
void run_generate(Arguments arguments, World& world);
void run_export(Arguments arguments);
void run_average(Arguments arguments);
void run_inspect(Arguments arguments);
void run_report(Arguments arguments);
void run_completion(Arguments arguments);
void run_convert(Arguments arguments, World& world);
void run_adopt(Arguments arguments);
void run_doctor(Arguments arguments, World& world);

/// What `plan` prints.
std::string plan_output(Arguments arguments);

}  // namespace megalith::cli
