if(HUTCH_WERROR)
    add_compile_options(-Werror)
endif()
include_directories(${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
add_compile_definitions(HUTCH_VERSION="${PROJECT_VERSION}")

# Sets `variable` to the C files in the given folders, and not below them.
macro(hutch_sources variable)
    set(patterns ${ARGN})
    list(TRANSFORM patterns APPEND /*.c)
    file(GLOB ${variable} CONFIGURE_DEPENDS ${patterns})
endmacro()

add_custom_command(OUTPUT boxd.pb-c.c boxd.pb-c.h DEPENDS protocol/boxd.proto
                   COMMAND ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR}/protocol --c_out=. boxd.proto)
set_source_files_properties(boxd.pb-c.c PROPERTIES COMPILE_OPTIONS -w)
include_directories(SYSTEM ${CMAKE_CURRENT_BINARY_DIR})

# Writes a file's bytes as the items of a C array.
function(hutch_embed file output)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    file(GENERATE OUTPUT ${output} CONTENT "${bytes}\n")
endfunction()
hutch_embed(sandbox/profiles.json profiles.inc)
foreach(driver driver.py magics.py driver.cjs driver.bash)
    hutch_embed(guest/eval/${driver} ${driver}.inc)
endforeach()

# libhutch. Only base/process.c is compiled for each form of it, since they find the helpers
# differently.
hutch_sources(sources base base/match wire wire/http2 wire/schema protocol tree policy store
              sandbox sandbox/files sandbox/changes sandbox/process sandbox/eval
              provider/local provider/remote provider/container provider/boxd
              provider/kubernetes provider/kubernetes/client builder
              action action/agent action/reflection action/runner action/trace)
list(FILTER sources EXCLUDE REGEX base/process.c)
list(APPEND sources boxd.pb-c.c)
list(TRANSFORM HUTCH_LIBRARIES PREPEND dep:: OUTPUT_VARIABLE shared_libraries)
list(TRANSFORM HUTCH_LIBRARIES PREPEND static:: OUTPUT_VARIABLE static_libraries)

add_library(hutch_objects OBJECT ${sources})
target_link_libraries(hutch_objects PRIVATE ${shared_libraries})

add_library(hutch_shared SHARED $<TARGET_OBJECTS:hutch_objects> base/process.c)
target_compile_definitions(hutch_shared PRIVATE HUTCH_SHARED)
hutch_find_helpers_from(hutch_shared ${CMAKE_INSTALL_LIBDIR})
target_link_libraries(hutch_shared PRIVATE ${shared_libraries} Threads::Threads)
target_link_options(hutch_shared PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libhutch.map)
set_target_properties(hutch_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libhutch.map)

add_library(hutch_static STATIC $<TARGET_OBJECTS:hutch_objects> base/process.c)
target_compile_definitions(hutch_static PRIVATE HUTCH_LIBEXEC="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(hutch_static PUBLIC ${static_libraries} Threads::Threads)
target_include_directories(hutch_static SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})

foreach(library hutch_shared hutch_static)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME hutch)
    target_include_directories(${library} INTERFACE ${PROJECT_SOURCE_DIR}/include)
endforeach()

# The command line. All but its main() is a library, so that tests can reach its parsers.
hutch_sources(sources cli mcp server server/boxd server/e2b server/e2b/envd server/e2b/network
              server/e2b/sandboxes server/e2b/templates server/e2b/volumes)
list(FILTER sources EXCLUDE REGEX cli/main.c)
add_library(hutch_cli STATIC ${sources})
target_link_libraries(hutch_cli PUBLIC hutch_static static::z m)
add_executable(hutch-main cli/main.c)
target_link_libraries(hutch-main PRIVATE hutch_cli)

# hutch-engine, likewise.
hutch_sources(sources engine engine/calls)
add_library(hutch_engine STATIC ${sources})
target_link_libraries(hutch_engine PUBLIC hutch_static)
add_executable(hutch-engine engine/main/main.c)
target_link_libraries(hutch-engine PRIVATE hutch_engine)

# The jail and its way out, with the seccomp programs compiled now rather than at every start.
add_executable(seccomp-generate jail/seccomp/generate.c)
target_link_libraries(seccomp-generate PRIVATE dep::seccomp)
set_target_properties(seccomp-generate PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
add_custom_command(OUTPUT seccomp_programs.inc COMMAND seccomp-generate seccomp_programs.inc
                   DEPENDS seccomp-generate)

hutch_sources(sources jail egress)
list(FILTER sources EXCLUDE REGEX jail/no_nss.c)
add_library(hutch_jail STATIC ${sources} seccomp_programs.inc)
target_include_directories(hutch_jail PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(hutch_jail PUBLIC hutch_static static::cares)

# What the keeper and hutch-image share.
hutch_sources(sources layers)
add_library(hutch_layers STATIC ${sources})
target_link_libraries(hutch_layers PUBLIC hutch_jail)

# These are static: they start faster, and the guest needs nothing of its box.
# The sanitizers' runtimes cannot be, so those builds work with the host image only.
function(hutch_static_program name library)
    hutch_sources(sources ${ARGN})
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE ${library})
    if(NOT HUTCH_SANITIZE)
        target_sources(${name} PRIVATE jail/no_nss.c)
        target_link_options(${name} PRIVATE -static-pie)
    endif()
endfunction()
hutch_static_program(hutch "hutch_cli;static::sqlite3;m" cli/quick)
if(NOT HUTCH_SANITIZE) # SQLite would call it for an extension, and hutch loads none
    target_link_options(hutch PRIVATE LINKER:--wrap=dlopen,--defsym=__wrap_dlopen=abort)
endif()
hutch_static_program(hutch-keeper hutch_layers keeper keeper/git keeper/sync)
hutch_static_program(hutch-tether hutch_static action/runner/tether)
hutch_static_program(hutch-guest hutch_jail guest guest/files guest/changes guest/process
                     guest/eval guest/detached)

# hutch-image, which alone links libarchive. All but its main() is a library, for the fuzz targets.
hutch_sources(sources image image/steps)
list(FILTER sources EXCLUDE REGEX image/main.c)
add_library(hutch_image STATIC ${sources})
target_link_libraries(hutch_image PUBLIC hutch_layers dep::archive)
add_executable(hutch-image image/main.c)
target_link_libraries(hutch-image PRIVATE hutch_image)

# hutch-injector, which alone links OpenSSL. Likewise.
hutch_sources(sources injector)
list(FILTER sources EXCLUDE REGEX injector/main.c)
add_library(hutch_injector STATIC ${sources})
target_link_libraries(hutch_injector PUBLIC hutch_static dep::ssl dep::crypto dep::z)
add_executable(hutch-injector injector/main.c)
target_link_libraries(hutch-injector PRIVATE hutch_injector)

# hutch_static knows the build folder, for the tests and examples. What is installed must not, and
# links this object in place of the archive's.
add_library(hutch_installed OBJECT base/process.c)
hutch_find_helpers_from(hutch_installed bin)
foreach(program ${HUTCH_PROGRAMS} hutch-engine)
    target_link_libraries(${program} PRIVATE hutch_installed)
endforeach()

# The Node package keeps beside its programs the libraries that they load on first use.
# CMake would pad a BUILD_RPATH with an empty entry, which means the current folder.
set_target_properties(hutch-engine hutch-main PROPERTIES
                      INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
