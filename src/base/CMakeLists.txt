find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

megalith_layer(base fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_libraries(megalith_base PRIVATE PkgConfig::XXHASH PkgConfig::UTF8PROC)
target_include_directories(megalith_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
