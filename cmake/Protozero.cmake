# The target `protozero`, which is headers only. Debian has it as libprotozero-dev. conda-forge does
# not, so a compiler that lacks it gets a pinned release. Without a network, unpack that release
# yourself and pass -DFETCHCONTENT_SOURCE_DIR_PROTOZERO=FOLDER.
add_library(protozero INTERFACE)

include(CheckIncludeFileCXX)
check_include_file_cxx(protozero/version.hpp HAS_PROTOZERO)
if(NOT HAS_PROTOZERO)
  if(POLICY CMP0135)
    cmake_policy(SET CMP0135 NEW)
  endif()
  include(FetchContent)
  # SOURCE_SUBDIR names a folder without a CMakeLists.txt, so that its tests and tools are not built.
  FetchContent_Declare(
    protozero
    URL https://github.com/mapbox/protozero/archive/refs/tags/v1.8.1.tar.gz
    URL_HASH SHA256=6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25
    SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(protozero)
  target_include_directories(protozero SYSTEM INTERFACE ${protozero_SOURCE_DIR}/include)
endif()
