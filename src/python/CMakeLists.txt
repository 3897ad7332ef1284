# The Python package's binaries, and the install component `python`, whose prefix is the package's
# folder. The target megalith_python builds them all.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The MPI layer once more, for whichever library is found at run time.
set(loaded ${PROJECT_SOURCE_DIR}/src/comm/mpi/loaded)
megalith_mpi_part(megalith_loaded_mpi ${CMAKE_DL_LIBS})
target_sources(megalith_loaded_mpi PRIVATE ${loaded}/find_library.cpp ${loaded}/mpi.cpp)
target_include_directories(megalith_loaded_mpi BEFORE PRIVATE ${loaded})

add_library(megalith_engine_library SHARED files.cpp runs.cpp)
target_link_libraries(megalith_engine_library PRIVATE megalith_cli megalith_stepped_run
                                                      megalith_loaded_mpi)
target_link_options(megalith_engine_library PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)

add_executable(megalith_engine_program program.cpp)
target_link_libraries(megalith_engine_program PRIVATE ${CMAKE_DL_LIBS})

set(CMAKE_UNITY_BUILD OFF) # nanobind's own sources then stay apart from ours, and out of the lint.
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NB_DOMAIN megalith module.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE MEGALITH_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE megalith_engine_library)

# See Install.cmake for why these are linked with their final RPATH.
set_target_properties(megalith_engine_library PROPERTIES OUTPUT_NAME megalith_engine
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(megalith_engine_program PROPERTIES OUTPUT_NAME megalith)
set_target_properties(_core PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
target_link_options(megalith_engine_library PRIVATE LINKER:--disable-new-dtags)

add_custom_target(megalith_python DEPENDS _core megalith_engine_program)

set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _core LIBRARY DESTINATION . ${component})
install(TARGETS megalith_engine_library LIBRARY DESTINATION lib ${component})
install(TARGETS megalith_engine_program RUNTIME DESTINATION bin ${component})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/tools DESTINATION share/megalith ${component}
        PATTERN __pycache__ EXCLUDE)
