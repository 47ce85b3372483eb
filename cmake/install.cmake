# What cmake --install and CPack make. It names no path of this machine, so it can be moved, and finds its dependencies
# where it is used: a package made without CUDA still has the cuda component.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(cmake_folder "${CMAKE_INSTALL_DATADIR}/cmake/lockstep")
configure_package_config_file(cmake/lockstepConfig.cmake.in lockstepConfig.cmake INSTALL_DESTINATION "${cmake_folder}"
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(lockstepConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
file(RELATIVE_PATH headers_from_pkgconfig "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/lockstep.pc.in lockstep.pc @ONLY)
configure_file(cmake/lockstep-compiled.pc.in lockstep-compiled.pc @ONLY)

install(DIRECTORY include/lockstep TYPE INCLUDE COMPONENT headers)
install(FILES "${PROJECT_BINARY_DIR}/lockstepConfig.cmake" "${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake"
              cmake/compiled.cmake cmake/dependencies.cmake cmake/find_cuda.cmake
        DESTINATION "${cmake_folder}" COMPONENT headers)
install(FILES "${PROJECT_BINARY_DIR}/lockstep.pc" "${PROJECT_BINARY_DIR}/lockstep-compiled.pc"
        DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig" COMPONENT headers)
install(DIRECTORY docs TYPE DOC COMPONENT manual)
install(FILES README.md TYPE DOC COMPONENT manual)
if(TARGET lockstep-run)
  install(TARGETS lockstep-run RUNTIME COMPONENT launcher OPTIONAL)  # the headers can be installed with no build
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "lockstep-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()
