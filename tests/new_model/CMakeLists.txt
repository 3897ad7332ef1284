# Follows docs/internals/adding-a-model.md in a copy of src/models, and links the program with it.
set(example ${PROJECT_SOURCE_DIR}/examples/new_model)
set(copy ${CMAKE_CURRENT_BINARY_DIR}/src)
file(GLOB originals CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/models/*)
set(edited ${copy}/models/families.cpp ${copy}/models/model_settings.cpp)
add_custom_command(
  OUTPUT ${edited} ${copy}/models/families.h ${copy}/models/model_settings.h
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/src/models ${copy}/models
  COMMAND patch --silent --strip=1 --input=${example}/register.patch
  DEPENDS ${originals} ${example}/register.patch)

list(FILTER originals INCLUDE REGEX "[.]cpp$")
list(FILTER originals EXCLUDE REGEX "/(families|model_settings)[.]cpp$")
add_executable(megalith-neox ${edited} ${originals} ${example}/neox.cpp)
target_include_directories(megalith-neox BEFORE PRIVATE ${copy})
target_compile_options(megalith-neox PRIVATE -O0)
target_link_libraries(megalith-neox PRIVATE megalith_cli megalith_mpi)
set_target_properties(megalith-neox PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
