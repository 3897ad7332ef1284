# megalith_layer(name dependencies...) makes the C++ files in and below src/<name> the
# library megalith_<name>, which links the given targets publicly. Folders that need an optional
# library add their files themselves.
function(megalith_layer name)
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  file(GLOB_RECURSE sources RELATIVE ${folder} CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^(ccl|cuda|mpi|nccl|parquet|xpu)/|/without_")
  list(TRANSFORM sources PREPEND ${folder}/)
  add_library(megalith_${name} STATIC ${sources})
  target_link_libraries(megalith_${name} PUBLIC ${ARGN})
endfunction()

# megalith_embed(name file constant) gives the layer a header, "embedded/<file's name>.h", in which
# the constant is the file's text. The program then needs nothing installed beside it.
function(megalith_embed name file constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(GET file FILENAME header)
  file(CONFIGURE OUTPUT embedded/${header}.h @ONLY CONTENT
       "#pragma once\ninline constexpr const char* @constant@ = R\"embedded(@text@)embedded\";\n")
  target_include_directories(megalith_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
