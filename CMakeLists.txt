cmake_minimum_required(VERSION 3.22)
project(hutch VERSION 0.1.0 LANGUAGES C)

option(HUTCH_WERROR "Treat warnings in the source as errors" OFF)
option(HUTCH_TESTS "Build the tests and benchmarks" ON)
option(HUTCH_FUZZ "Link the fuzz targets with libFuzzer (needs clang)" OFF)
set(HUTCH_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-unused-parameter -Wno-missing-field-initializers
                    -fstack-protector-strong
                    -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,now)
if(HUTCH_SANITIZE)
    # Reports need only line numbers, and this halves the time of the build.
    add_compile_options(-fsanitize=${HUTCH_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -O1 -g1)
    add_link_options(-fsanitize=${HUTCH_SANITIZE})
    add_compile_definitions(HUTCH_SANITIZED)
else()
    add_compile_options($<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE>
                        $<$<NOT:$<CONFIG:Debug>>:-D_FORTIFY_SOURCE=2>)
endif()
if(HUTCH_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(cmake/dependencies.cmake)
include(cmake/layout.cmake)
add_subdirectory(src)
add_subdirectory(dist)
add_subdirectory(bindings/node)
add_subdirectory(examples)

if(HUTCH_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
    add_subdirectory(bench/s8)
endif()
