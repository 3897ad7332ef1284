#include "device/accelerators.h"

#include <gtest/gtest.h>

#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

/// A machine with a network card and a management controller's graphics, as servers have.
class MockMachine : public testing::Test {
 protected:
  MockMachine() {
    add_pci_device("0000:01:00.0", "0x8086", "0x020000", "i40e");
    add_pci_device("0000:02:00.0", "0x1a03", "0x030000", "ast");
  }

  void add_file(const Path& path, const std::string& text = "") {
    make_folder((root_ / path).parent_path());
    write_file(root_ / path, text + "\n");
  }

  Path add_pci_device(const char* address, const char* vendor, const char* kind,
                      const Path& driver) {
    Path folder = Path("sys/bus/pci/devices") / address;
    add_file(folder / "vendor", vendor);
    add_file(folder / "class", kind);
    if (!driver.empty()) create_symlink("../../drivers" / driver, root_ / folder / "driver");
    return folder;
  }

  void look() const {
    refuse_unused_gpu(root_.path(), "the driver is too old", "there is no SYCL");
  }

  std::vector<std::string> tiles(std::string_view mask, std::string_view hierarchy) const {
    return visible_intel_tiles(root_.path(), mask, hierarchy);
  }

  testing::AssertionResult refuses(std::initializer_list<std::string_view> parts) const {
    return is_refused([this] { look(); }, parts);
  }

 private:
  ScratchFolder root_;
};

TEST_F(MockMachine, WithoutAGpuIsAccepted) {
  EXPECT_NO_THROW(look());
  EXPECT_NO_THROW(refuse_unused_gpu("/no/such/root", "", ""));
}

TEST_F(MockMachine, RefusesAnNvidiaGpuOnceWeMayUseIt) {
  add_pci_device("0000:17:00.0", "0x10de", "0x030200", "nvidia");
  for (const char* node : {"dev/nvidiactl", "dev/nvidia-uvm", "dev/nvidia-fs0"}) add_file(node);
  EXPECT_NO_THROW(look());
  add_file("dev/nvidia3");
  EXPECT_TRUE(refuses({"NVIDIA", "dev/nvidia3", "the driver is too old", "--device cpu"}));
}

TEST_F(MockMachine, RefusesAnNvidiaGpuWithoutItsDriver) {
  add_pci_device("0000:17:00.0", "0x10de", "0x030200", "vfio-pci");
  add_pci_device("0000:18:00.0", "0x10de", "0x060400", "pcieport");
  EXPECT_NO_THROW(look());
  add_pci_device("0000:65:00.0", "0x10de", "0x030000", "nouveau");
  EXPECT_TRUE(refuses({"NVIDIA", "0000:65:00.0"}));
  add_pci_device("0000:19:00.0", "0x10de", "0x030200", "");
  EXPECT_TRUE(refuses({"NVIDIA", "0000:19:00.0"}));
}

TEST_F(MockMachine, RefusesAnAmdAcceleratorOnceWeMayUseIt) {
  add_pci_device("0000:0c:00.0", "0x1002", "0x120000", "amdgpu");
  EXPECT_NO_THROW(look());
  add_file("dev/kfd");
  EXPECT_TRUE(refuses({"AMD", "0000:0c:00.0", "only NVIDIA and Intel", "--device cpu"}));
}

TEST_F(MockMachine, TellsAnAmdGpuFromIntegratedGraphics) {
  add_file("dev/kfd");
  add_pci_device("0000:04:00.0", "0x1002", "0x030000", "amdgpu");
  EXPECT_NO_THROW(look());
  add_file(add_pci_device("0000:c1:00.0", "0x1002", "0x038000", "amdgpu") / "mem_info_vram_vendor");
  EXPECT_TRUE(refuses({"AMD", "0000:c1:00.0"}));
}

TEST_F(MockMachine, TellsAnIntelGpuFromIntegratedGraphics) {
  add_file(add_pci_device("0000:00:02.0", "0x8086", "0x030000", "i915") / "drm/renderD128");
  add_file("dev/dri/renderD128");
  add_file(add_pci_device("0000:29:00.0", "0x8086", "0x038000", "i915") / "drm/renderD129");
  EXPECT_NO_THROW(look());
  add_file("dev/dri/renderD129");
  EXPECT_TRUE(refuses({"Intel", "0000:29:00.0", "there is no SYCL"}));
}

TEST_F(MockMachine, CountsTheTilesOfEitherIntelDriver) {
  const Path i915 = add_pci_device("0000:18:00.0", "0x8086", "0x038000", "i915");
  const Path xe = add_pci_device("0000:42:00.0", "0x8086", "0x038000", "xe");
  const Path single = add_pci_device("0001:18:00.0", "0x8086", "0x038000", "i915");
  int node = 128;
  for (const Path& gpu : {i915, xe, single}) {
    const std::string name = "renderD" + std::to_string(node++);
    add_file(gpu / "drm" / name);
    add_file(Path("dev/dri") / name);
  }
  for (const Path& tile : {i915 / "drm/card0/gt/gt0", i915 / "drm/card0/gt/gt1", xe / "tile0",
                           xe / "tile1", single / "drm/card2/gt/gt0"}) {
    add_file(tile / "id");
  }
  const std::string a = i915.filename();
  const std::string b = xe.filename();
  const std::string c = single.filename();
  using Tiles = std::vector<std::string>;
  for (const char* hierarchy : {"", "FLAT", "COMBINED", "COMPOSITE"})
    EXPECT_EQ(tiles("", hierarchy), Tiles({a, a, b, b, c})) << hierarchy;
  EXPECT_EQ(tiles("4,1,2,2,9", ""), Tiles({a, b, c}));
  EXPECT_EQ(tiles("1", "FLAT"), Tiles({a}));
  EXPECT_EQ(tiles("0.1", "FLAT"), Tiles());
  EXPECT_EQ(tiles("1", "COMPOSITE"), Tiles({b, b}));
  EXPECT_EQ(tiles("0.1,1,1.0,2.1,3", "COMPOSITE"), Tiles({a, b, b}));
}

TEST(VisibleDevices, CanAskForNoGpu) {
  for (const char* none : {"", "-1", "NoDevFiles"}) EXPECT_TRUE(hides_all_gpus(none)) << none;
  for (const char* some : {"0", "2,-1", "GPU-8932f937"}) EXPECT_FALSE(hides_all_gpus(some)) << some;
  EXPECT_FALSE(hides_all_gpus(nullptr));
}

}  // namespace
}  // namespace megalith
