# `cmake --install`: the library, its headers, the command, and `find_package(supple)`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/supple)
set_target_properties(supple_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS supple EXPORT supple INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS supple_cli)
install(DIRECTORY include/supple TYPE INCLUDE)
install(FILES NOTICE.md TYPE DOC)
install(DIRECTORY licenses TYPE DOC)
install(EXPORT supple NAMESPACE supple:: FILE supple-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(supple-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/supple-config-version.cmake DESTINATION ${package_folder})
