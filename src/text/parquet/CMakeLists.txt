# Parquet is read by a program of its own. Arrow from conda-forge brings its own C++ library, zlib
# and zstd, and some eighty more; none of them may reach megalith, or slow its start.
set(arrow_hints ${ARROW_ROOT} $ENV{ARROW_ROOT} ${PROJECT_BINARY_DIR}/arrow)
find_path(ARROW_INCLUDE_DIR parquet/file_reader.h HINTS ${arrow_hints} PATH_SUFFIXES include)
find_library(ARROW_LIBRARY arrow HINTS ${arrow_hints} PATH_SUFFIXES lib64 lib)
find_library(PARQUET_LIBRARY parquet HINTS ${arrow_hints} PATH_SUFFIXES lib64 lib)
if(NOT ARROW_INCLUDE_DIR OR NOT ARROW_LIBRARY OR NOT PARQUET_LIBRARY)
  message(STATUS "Building without Parquet: scripts/fetch_arrow.sh installs Apache Arrow")
  return()
endif()

add_executable(megalith-parquet main.cpp)
target_include_directories(megalith-parquet SYSTEM PRIVATE ${ARROW_INCLUDE_DIR})
target_link_libraries(megalith-parquet PRIVATE ${PARQUET_LIBRARY} ${ARROW_LIBRARY})
# Arrow's own folder supplies what it needs at run time, ahead of LD_LIBRARY_PATH.
target_link_options(megalith-parquet PRIVATE LINKER:--allow-shlib-undefined,--disable-new-dtags)
set_target_properties(megalith-parquet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(megalith_text megalith-parquet)
