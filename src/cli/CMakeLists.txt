file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(megalith_cli OBJECT ${sources})
target_link_libraries(megalith_cli PUBLIC megalith_config megalith_report)
target_compile_definitions(megalith_cli PRIVATE MEGALITH_VERSION="${PROJECT_VERSION}")

add_executable(megalith)
target_link_libraries(megalith PRIVATE megalith_cli megalith_mpi)
set_target_properties(megalith PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
