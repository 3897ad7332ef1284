pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)

megalith_layer(offload megalith_params)
target_link_libraries(megalith_offload PRIVATE PkgConfig::URING)
