find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

megalith_layer(base fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_libraries(megalith_base PRIVATE PkgConfig::HWLOC PkgConfig::XXHASH ${CMAKE_DL_LIBS})
target_include_directories(megalith_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
