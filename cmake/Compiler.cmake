# Language level, optimisation and warnings for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The layers also go into the shared library, which shows only what its public header declares.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Most of a file's compile time goes into the headers that all files share, so each library is
# compiled as one. Names that are local to a file must therefore be unique in its layer.
option(CMAKE_UNITY_BUILD "Compile each library as one file; without it an edit rebuilds sooner" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(MEGALITH_SANITIZE "" CACHE STRING "The sanitizers to build with: address,undefined or thread")
if(MEGALITH_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1 -D_GLIBCXX_ASSERTIONS")
  set(sanitizers -fsanitize=${MEGALITH_SANITIZE} -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # With relative paths, build-xpu shares all but the vendor's objects with build.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Designated initialisers leave optional fields out on purpose.
set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(MEGALITH_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
