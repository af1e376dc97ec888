# What `cmake --install` and CPack's .deb hold. The manual pages and completions install where they
# are generated.
include(CMakePackageConfigHelpers)

install(TARGETS fp8 fp8d)
install(TARGETS fp8d_grpc LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS fp8d_shared EXPORT fp8d INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/fp8d.h include/fp8d_constructors.h TYPE INCLUDE)
file(GLOB_RECURSE protos proto/*.proto)
install(FILES ${protos} DESTINATION ${CMAKE_INSTALL_DATADIR}/fp8d/proto)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples deploy TYPE DOC PATTERN __pycache__ EXCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fp8d)
set_target_properties(fp8d_shared PROPERTIES EXPORT_NAME fp8d)
install(EXPORT fp8d NAMESPACE fp8d:: FILE fp8dConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(fp8dConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fp8dConfigVersion.cmake DESTINATION ${package_dir})

function(fp8d_write_pkg_config file libdir includedir link_options)
  string(REPLACE " " "\\ " libdir "${libdir}")
  string(REPLACE " " "\\ " includedir "${includedir}")
  configure_file(cmake/fp8d.pc.in ${file} @ONLY)
endfunction()

# A program that is linked against the build tree finds its library there.
fp8d_write_pkg_config(fp8d.pc ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${PROJECT_SOURCE_DIR}/include
                      [[ -Wl,-rpath,${libdir}]])

# The installed file's paths are relative to itself, so that it holds for any --prefix.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
fp8d_write_pkg_config(fp8d.pc.installed [[${pcfiledir}/..]] "\${libdir}/${headers}" "")
install(FILES ${PROJECT_BINARY_DIR}/fp8d.pc.installed RENAME fp8d.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The fp8d maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "A daemon, a C library and a command that quantize tensors to FP8,\nupdate their scales and compute multi-tensor norms, on a CPU or a GPU.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
file(WRITE ${PROJECT_BINARY_DIR}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/triggers)
include(CPack)
