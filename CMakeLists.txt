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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
# NOMINSIZE: the launch path is optimised for speed, where nanobind's default is size.
nanobind_add_module(_native NOMINSIZE ${keep_symbols} ${sources})
target_include_directories(_native PRIVATE native)
# As system headers, nanobind's are exempt from our warnings.
target_include_directories(_native SYSTEM PRIVATE "${NB_DIR}/include")
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

if(MSVC)
  target_compile_options(_native PRIVATE /W4 $<$<BOOL:${CUORE_WERROR}>:/WX>)
else()
  target_compile_options(_native PRIVATE -Wall -Wextra $<$<BOOL:${CUORE_WERROR}>:-Werror>)
endif()

install(TARGETS _native LIBRARY DESTINATION cuore)
