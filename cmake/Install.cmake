# `cmake --install`: the libraries, their headers, the command, and the files that find them.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/supple)
install(TARGETS supple_runtime EXPORT supple INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(SUPPLE_COMPILER)
  set_target_properties(supple_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS supple EXPORT supple INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS supple_cli)
endif()
install(DIRECTORY include/supple TYPE INCLUDE)
install(FILES NOTICE.md TYPE DOC)
install(DIRECTORY licenses TYPE DOC)
install(EXPORT supple NAMESPACE supple:: FILE supple-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(supple-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/supple-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH up_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/supple-runtime.pc.in supple-runtime.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/supple-runtime.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
