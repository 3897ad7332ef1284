option(MEGALITH_FUZZ "Build the libFuzzer programs, with clang; scripts/fuzz.sh sets it" OFF)

set(subjects cluster models settings text tokenizers tokens)
list(TRANSFORM subjects APPEND .cpp OUTPUT_VARIABLE sources)
add_library(fuzz_targets STATIC fuzz.cpp ${sources})
target_include_directories(fuzz_targets PUBLIC ..)
target_link_libraries(fuzz_targets PUBLIC megalith_config megalith_report protozero)

if(NOT MEGALITH_FUZZ)
  target_compile_options(fuzz_targets PRIVATE -O0)
  add_executable(fuzz_test replay_test.cpp)
  target_link_libraries(fuzz_test PRIVATE fuzz_targets test_support megalith_without_mpi)
  target_compile_definitions(fuzz_test PRIVATE FUZZ_FINDS="${CMAKE_CURRENT_SOURCE_DIR}/finds")
  add_test(NAME fuzz COMMAND fuzz_test)

  # Only compiled, so that it keeps up with the rest.
  add_library(fuzz_entry OBJECT entry.cpp)
  target_link_libraries(fuzz_entry PRIVATE fuzz_targets)
  target_compile_definitions(fuzz_entry PRIVATE FUZZ_SUBJECT="text")
  return()
endif()

# Instrumented code is slow to compile, so only what parses gets it.
set(checks -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
           -D_GLIBCXX_ASSERTIONS)
set(guided ${checks} -fsanitize=fuzzer-no-link)
foreach(layer base data text checkpoint hugging_face models config report)
  target_compile_options(megalith_${layer} PRIVATE ${guided})
endforeach()
foreach(file cluster/launch/host_list cluster/time_limit
             monitor/tensorboard_events monitor/file_sinks monitor/metrics_file train/progress
             train/recipe)
  string(REGEX MATCH "^[a-z_]+" layer ${file})
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/${file}.cpp TARGET_DIRECTORY megalith_${layer}
               APPEND PROPERTY COMPILE_OPTIONS ${guided})
endforeach()
target_compile_options(fuzz_targets PRIVATE ${checks})

# No kernel ever runs here, so the CPU's are not compiled, and the calls to them stay unlinked.
file(GLOB cpu_kernels ${PROJECT_SOURCE_DIR}/src/kernels/cpu/*.cpp)
set_property(SOURCE ${cpu_kernels} TARGET_DIRECTORY megalith_kernels PROPERTY HEADER_FILE_ONLY ON)

foreach(subject ${subjects})
  # The linker keeps the first copy of a template, and that of the JSON parser must be a guided one.
  add_executable(fuzz_${subject} $<TARGET_OBJECTS:megalith_base> entry.cpp)
  target_link_libraries(fuzz_${subject} PRIVATE fuzz_targets megalith_without_mpi)
  target_compile_definitions(fuzz_${subject} PRIVATE FUZZ_SUBJECT="${subject}")
  target_link_options(fuzz_${subject} PRIVATE -fsanitize=fuzzer,address,undefined -fuse-ld=lld
                      -no-pie LINKER:--unresolved-symbols=ignore-all)
endforeach()
