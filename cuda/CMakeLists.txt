set(FP8D_CUDA_ARCHITECTURES "80;86;89;90;100;120" CACHE STRING
    "GPU architectures to build, oldest first; the last also goes in as PTX for later ones")
option(FP8D_CUDA_NATIVE "Build only for the GPUs of this machine, or for none" OFF)

if(FP8D_CUDA_NATIVE)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" capabilities "${capabilities}")
  # Each GPU takes the newest architecture of the list that is not newer than itself.
  set(needed "")
  foreach(capability ${capabilities})
    string(REGEX REPLACE "[.\n]" "" capability ${capability})
    set(best "")
    foreach(architecture ${FP8D_CUDA_ARCHITECTURES})
      if(architecture LESS_EQUAL capability)
        set(best ${architecture})
      endif()
    endforeach()
    list(APPEND needed ${best})
  endforeach()
  if(NOT needed)
    message(STATUS "CUDA back end: left out (nvidia-smi shows no GPU that it runs on)")
    fp8d_folder(fp8_cuda SOURCES absent.c USES fp8_core)
    return()
  endif()
  list(REMOVE_DUPLICATES needed)
  list(SORT needed COMPARE NATURAL)
  set(FP8D_CUDA_ARCHITECTURES ${needed})
endif()

if(FP8D_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDACXX ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT FP8D_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "CUDA back end: left out (nvcc was not found, or FP8D_CUDA is off)")
  fp8d_folder(fp8_cuda SOURCES absent.c USES fp8_core)
  return()
endif()

# An older toolkit builds the architectures that it knows.
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
set(architectures "")
foreach(architecture ${FP8D_CUDA_ARCHITECTURES})
  if(known MATCHES "sm_${architecture}\n")
    list(APPEND architectures ${architecture})
  endif()
endforeach()
if(NOT architectures)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} knows none of sm_{${FP8D_CUDA_ARCHITECTURES}}: "
                      "set FP8D_CUDA_ARCHITECTURES, or FP8D_CUDA=OFF")
endif()
message(STATUS "CUDA back end: sm_{${architectures}}")

find_package(CUDAToolkit REQUIRED)

set(flags -std=c++17 -O2 -fmad=false -ftz=false -prec-div=true -prec-sqrt=true
          -Xfatbin=-compress-all -Xptxas=-v -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions
          -Xcompiler=-fno-threadsafe-statics,-ffp-contract=off,-Wall,-Wextra
          -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include)
if(FP8D_WERROR)
  list(APPEND flags -Werror=all-warnings)
endif()
# Code for a family (sm_100f) runs on the same GPUs as plain code, and has the conversion to e2m1.
foreach(architecture ${architectures})
  if(architecture GREATER_EQUAL 100 AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.9)
    string(APPEND architecture f)
  endif()
  list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET architectures -1 newest)
list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest})

# nvcc runs as a plain command, so that ptxas's report is kept and programs still link as C.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
set(objects "")
set(reports "")
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${stem}.o ${stem}.ptxas
    COMMAND sh -c [["$@" 2>"$0" || { cat "$0" >&2; exit 1; }]] ${stem}.ptxas
            ${CMAKE_CUDA_COMPILER} ${flags} -MD -MF ${stem}.d -c ${kernel} -o ${stem}.o
    DEPENDS ${kernel} DEPFILE ${stem}.d COMMENT "Building CUDA kernels ${name}.cu" VERBATIM)
  list(APPEND objects ${stem}.o)
  list(APPEND reports ${stem}.ptxas)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.c kernels/*.c)
list(FILTER sources EXCLUDE REGEX "/absent\\.c$")
fp8d_folder(fp8_cuda SOURCES ${sources} ${objects} USES fp8_core CUDA::cudart_static)
list(GET architectures 0 oldest)
set_target_properties(fp8_cuda PROPERTIES PTXAS_REPORTS "${reports}" OLDEST_ARCHITECTURE ${oldest})
