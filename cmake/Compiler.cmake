if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF) # so that the standard is spelled out, which clang-tidy needs
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the layout of an installed one, so programs find their libraries alike.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Contraction into FMA would round differently from one back end to the next.
set(host_flags -ffp-contract=off -Wall -Wextra -Wshadow -Wformat=2 -Wvla
               -Wno-missing-field-initializers)
if(FP8D_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(FP8D_SANITIZE)
  list(APPEND host_flags -g1 -fsanitize=${FP8D_SANITIZE} -fno-sanitize-recover=all
                         -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FP8D_SANITIZE})
endif()
if(FP8D_FUZZ)
  list(APPEND host_flags -fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>")
add_compile_definitions(_GNU_SOURCE FP8D_VERSION="${PROJECT_VERSION}")
