pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy>=1.0)

megalith_layer(kernels megalith_device)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
target_sources(megalith_kernels PRIVATE ${cpu_sources})
target_link_libraries(megalith_kernels PUBLIC PkgConfig::HIGHWAY)
