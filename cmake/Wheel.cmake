# What `pip install` installs: the component "wheel". A wheel holds no links, so libfp8d goes in
# under its soname alone.
install(TARGETS fp8d_python fp8d_grpc DESTINATION fp8d/lib COMPONENT wheel)
install(PROGRAMS $<TARGET_FILE:fp8d_shared> RENAME $<TARGET_SONAME_FILE_NAME:fp8d_shared>
        DESTINATION fp8d/lib COMPONENT wheel)

# The programs lie beside their libraries, and pip puts a command for each on PATH.
install(TARGETS fp8 fp8d DESTINATION fp8d/bin COMPONENT wheel)
install(FILES client/python/commands/fp8d_programs.py DESTINATION . COMPONENT wheel)
