# What `cmake --install` and `cpack` put where. docs/guides/install.md has the layout.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# CMake pads the RPATH of a target that it will rewrite at installation with empty entries, which
# stand for the current folder. So whatever is installed is linked with its final RPATH, and the
# program is linked a second time for that: build/megalith must look for nothing outside build/.
add_executable(megalith_to_install)
target_link_libraries(megalith_to_install PRIVATE megalith_cli megalith_mpi)
set_target_properties(megalith_to_install PROPERTIES OUTPUT_NAME megalith
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/to_install)
add_dependencies(megalith megalith_to_install)

# The tarball brings the libraries along, in this folder. RPATH (--disable-new-dtags) also finds
# their own dependencies, whereas RUNPATH does not.
set(bundle ${CMAKE_INSTALL_LIBDIR}/megalith)
set_target_properties(megalith_to_install PROPERTIES INSTALL_RPATH "$ORIGIN/../${bundle}")
set_target_properties(megalith_library PROPERTIES INSTALL_RPATH "$ORIGIN/megalith")
set_target_properties(megalith_to_install megalith_library PROPERTIES
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
foreach(target megalith megalith_to_install megalith_library)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

# RPATH also comes before LD_LIBRARY_PATH, with which users replace the cuBLASLt, cuDNN and
# NCCL that the program loads. So the toolkit's folder stays out; what we link from it is static.
if(TARGET CUDA::toolkit)
  set_target_properties(CUDA::toolkit PROPERTIES INTERFACE_LINK_DIRECTORIES "")
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
install(TARGETS megalith_to_install RUNTIME_DEPENDENCY_SET libraries)
install(TARGETS megalith_library EXPORT megalith INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY examples tools DESTINATION ${CMAKE_INSTALL_DATADIR}/megalith
        USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/megalith)
install(EXPORT megalith NAMESPACE megalith:: FILE megalith-config.cmake DESTINATION ${package})
write_basic_package_version_file(megalith-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/megalith-config-version.cmake DESTINATION ${package})

# It needs Arrow where the build found it, so the tarball goes without.
if(TARGET megalith-parquet)
  cmake_path(GET ARROW_LIBRARY PARENT_PATH arrow_folder)
  set_target_properties(megalith-parquet PROPERTIES INSTALL_RPATH ${arrow_folder}
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS megalith-parquet COMPONENT parquet)
endif()

# MPI must be the site's own, and the C library the system's.
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION ${bundle} COMPONENT bundle EXCLUDE_FROM_ALL
        PRE_EXCLUDE_REGEXES "^libmpi" "^ld-linux" "^lib(c|m|dl|rt|pthread)[.]so"
        POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(stdc[+][+]|gcc_s)[.]so")

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME megalith-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} megalith core /
                                 ${PROJECT_BINARY_DIR} megalith bundle /)
include(CPack)
