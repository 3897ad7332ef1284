file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(megalith_xpu_device OBJECT ${sources})
target_link_libraries(megalith_xpu_device PRIVATE megalith_base oneapi_mkl oneapi_dnnl oneapi_sycl)
target_link_libraries(megalith_device PRIVATE megalith_xpu_device)
