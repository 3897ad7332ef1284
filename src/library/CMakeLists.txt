add_library(megalith_stepped_run STATIC stepped_run.cpp)
target_link_libraries(megalith_stepped_run PUBLIC megalith_config)

add_library(megalith_library SHARED megalith.cpp)
target_link_libraries(megalith_library PRIVATE megalith_stepped_run megalith_mpi)
target_include_directories(megalith_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(megalith_library INTERFACE cxx_std_17)
target_link_options(megalith_library PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)
set_target_properties(megalith_library PROPERTIES OUTPUT_NAME megalith EXPORT_NAME megalith
                      VERSION ${PROJECT_VERSION} SOVERSION 1)
