cmake_minimum_required(VERSION 3.18...3.30)
project(cuore LANGUAGES CXX)

option(CUORE_WERROR "Treat compiler warnings as errors" OFF)
set(CUORE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Set before the targets exist, so that nanobind's own library is instrumented too.
if(CUORE_SANITIZE)
  add_compile_options(-fsanitize=${CUORE_SANITIZE} -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=${CUORE_SANITIZE})
  set(keep_symbols NOSTRIP)
endif()

# The devices, the executor and the checker. They are built without Python's headers, so they cannot come to need them.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS native/os/*.cpp native/cpu/*.cpp native/check/*.cpp native/gpu/*.cpp)
add_library(cuore_core OBJECT ${core_sources})
set_target_properties(cuore_core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(cuore_core PUBLIC native)
target_link_libraries(cuore_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS native/python/*.cpp)
# NOMINSIZE: the launch path is optimised for speed, where nanobind's default is size.
nanobind_add_module(_native NOMINSIZE ${keep_symbols} ${python_sources})
# As system headers, nanobind's and DLPack's are exempt from our warnings.
target_include_directories(_native SYSTEM PRIVATE "${NB_DIR}/include" third_party)
target_link_libraries(_native PRIVATE cuore_core)

# Nearly every file includes these, and they are slow to parse.
target_precompile_headers(cuore_core PUBLIC <algorithm> <atomic> <chrono> <deque> <functional> <map> <memory> <mutex>
  <optional> <span> <string> <unordered_map> <vector>)

# The texture sampler is built for each width of vector, and must round alike in all. Idle lanes hold any bits.
set(sampling native/cpu/sampling)
set_source_files_properties(${sampling}/portable.cpp ${sampling}/avx2.cpp ${sampling}/avx512.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O2;-ffp-contract=off;-fwrapv")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE ${sampling}/avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2)
  set_property(SOURCE ${sampling}/avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx512f -mavx512dq)
endif()

if(MSVC)
  target_compile_options(cuore_core PUBLIC /W4 $<$<BOOL:${CUORE_WERROR}>:/WX>)
else()
  target_compile_options(cuore_core PUBLIC -Wall -Wextra $<$<BOOL:${CUORE_WERROR}>:-Werror>)
endif()

install(TARGETS _native LIBRARY DESTINATION cuore)
