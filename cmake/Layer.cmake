# megalith_layer(name dependencies...) makes the C++ files of the current folder the library
# megalith_<name>, which links the given targets publicly.
function(megalith_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(megalith_${name} STATIC ${sources})
  target_link_libraries(megalith_${name} PUBLIC ${ARGN})
endfunction()
