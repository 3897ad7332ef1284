# icpx compiles the kernels, and links their device code, into one object for the build's own linker.
# SYCL's headers take longer than most files, so the files are joined into two units.
file(GLOB others CONFIGURE_DEPENDS *.cu ../gpu/*.cu)
set(attention ${others})
list(FILTER attention INCLUDE REGEX "attention[^/]*$")
list(REMOVE_ITEM others ${attention})

# It must take the same C++ library as the rest.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
cmake_path(GET libgcc PARENT_PATH gcc_folder)
set(sycl ${SYCL_COMPILER} --gcc-install-dir=${gcc_folder} -fsycl -fPIC -fp-model=precise
         -fsycl-targets=${MEGALITH_SYCL_TARGETS} -fsycl-device-code-split=per_kernel)
# Grids may have over 2^31 threads, and the kernels read their operands through other types.
set(options -std=c++20 -O2 -DNDEBUG -DMEGALITH_GPU=1 -I${PROJECT_SOURCE_DIR}/src ${warnings}
            -fno-sycl-id-queries-fit-in-int -fno-strict-aliasing -fvisibility=hidden -no-intel-lib
            -Xarch_host -O1)

foreach(unit attention others)
  list(TRANSFORM ${unit} REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
  string(CONCAT text ${lines})
  file(CONFIGURE OUTPUT ${unit}.cpp CONTENT "${text}")
  add_custom_command(OUTPUT ${unit}.o DEPFILE ${unit}.d DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${unit}.cpp
                     COMMAND ${sycl} ${options} -MD -MF ${unit}.d -c ${unit}.cpp -o ${unit}.o
                     COMMENT "Compiling the SYCL kernels: ${unit}" VERBATIM)
endforeach()
add_custom_command(OUTPUT kernels.o DEPENDS attention.o others.o
                   COMMAND ${sycl} -fsycl-link -ftarget-register-alloc-mode=pvc:auto
                           attention.o others.o -o images.o
                   COMMAND ${CMAKE_LINKER} -r attention.o others.o images.o -o kernels.o
                   COMMENT "Linking the SYCL kernels" VERBATIM)
add_custom_target(megalith_sycl_kernels DEPENDS kernels.o)
add_dependencies(megalith_kernels megalith_sycl_kernels)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels.o TARGET_DIRECTORY megalith_kernels
                            PROPERTIES GENERATED ON)
target_sources(megalith_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
