pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy>=1.0)

megalith_layer(kernels megalith_device)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
target_sources(megalith_kernels PRIVATE ${cpu_sources})
target_link_libraries(megalith_kernels PUBLIC PkgConfig::HIGHWAY)
# Only the fused multiply-adds that the kernels spell out, so that every inlined copy rounds alike.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
