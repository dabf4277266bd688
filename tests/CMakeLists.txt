# Tests are found by folder; docs/internals/development.md says what goes where.
include_directories(${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
set(HUTCH_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python that has pytest")

set(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
set(environment HUTCH_TEST_BUILD=${PROJECT_BINARY_DIR} HUTCH_TEST_SOURCE=${PROJECT_SOURCE_DIR}
                HUTCH_TEST_SANITIZE=${HUTCH_SANITIZE})

include(labels.cmake)

function(hutch_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    if(NOT name IN_LIST spares_tests)
        list(APPEND environment HUTCH_SPARES=0)
    endif()
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77
                         TIMEOUT 900)
endfunction()

# Runs a test on a podman of its own, with runc and with gVisor.
function(hutch_podman_test name)
    foreach(runtime runc runsc)
        hutch_test(${name}:${runtime} ${support}/with-podman ${runtime} ${ARGN})
        set_tests_properties(${name}:${runtime} PROPERTIES FIXTURES_REQUIRED debian)
    endforeach()
endfunction()

# And on the engines as most people have them: podman with no root, and Docker.
function(hutch_engines_test name)
    hutch_podman_test(${name} ${ARGN})
    hutch_test(${name}:rootless ${support}/with-podman rootless ${ARGN})
    hutch_test(${name}:docker ${support}/with-docker ${ARGN})
    set_tests_properties(${name}:rootless PROPERTIES FIXTURES_REQUIRED debian)
    set_tests_properties(${name}:docker PROPERTIES FIXTURES_REQUIRED docker)
endfunction()

# A suite that makes boxes runs as the caller and, when that is root, again as each ordinary user
# that its label calls for. One whose name starts with net_ has a made-up Internet around it, one
# named podman has each container engine, and the rest have a loopback.
function(hutch_box_test name)
    if(name MATCHES /podman$)
        hutch_engines_test(${name} ${ARGN})
        return()
    endif()
    set(wrapper ${support}/with-loopback)
    if(name MATCHES /net_)
        list(APPEND wrapper ${support}/with-network)
    endif()
    hutch_test(${name} ${wrapper} ${ARGN})
    foreach(label ids cgroups)
        if(NOT name IN_LIST ${label}_suites)
            continue()
        endif()
        set_tests_properties(${name} PROPERTIES LABELS ${label})
        foreach(kind ${${label}_users})
            hutch_test(${name}:${kind} ${wrapper} ${support}/as-user ${kind} ${ARGN})
            set_tests_properties(${name}:${kind} PROPERTIES LABELS "${label};${kind}")
        endforeach()
    endforeach()
endfunction()

# Builds FOLDER/NAME.c as tests/FOLDER-NAME, for each NAME, and lists the names in `names`.
macro(hutch_test_programs folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    set(names)
    foreach(source ${sources})
        get_filename_component(name ${source} NAME_WE)
        list(APPEND names ${name})
        add_executable(${folder}-${name} ${source})
        target_link_libraries(${folder}-${name} PRIVATE ${ARGN})
        set_target_properties(${folder}-${name} PROPERTIES
                              RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    endforeach()
endmacro()

hutch_test_programs(programs hutch_static)
if(NOT HUTCH_SANITIZE) # as the guest is, which starts before its box has a root
    target_link_options(programs-impostor PRIVATE -static-pie)
    target_link_options(programs-mute PRIVATE -static-pie)
endif()

hutch_test_programs(unit hutch_jail hutch_cli dep::cmocka)
foreach(name ${names})
    hutch_test(unit/${name} unit-${name})
endforeach()

hutch_test_programs(api hutch_shared dep::cmocka Threads::Threads)
foreach(name ${names})
    set(server)
    if(name STREQUAL boxd)
        set(server ${support}/with-server)
    endif()
    hutch_box_test(api/${name} ${support}/with-home ${server} $<TARGET_FILE:api-${name}>)
endforeach()

hutch_box_test(api/conformance:boxd env HUTCH_TEST_PROVIDER=boxd ${support}/with-home
               ${support}/with-server $<TARGET_FILE:api-conformance>)
hutch_engines_test(api/conformance env HUTCH_TEST_PROVIDER=container
                   ${support}/with-home $<TARGET_FILE:api-conformance>)
hutch_podman_test(api/runners ${support}/with-home
                  $<TARGET_FILE:api-runners> podman)

add_library(fuzz_driver OBJECT support/fuzz_driver.c)
target_link_libraries(fuzz_driver PRIVATE hutch_static)
if(HUTCH_FUZZ)
    hutch_test_programs(fuzz hutch_engine hutch_image hutch_injector hutch_jail hutch_cli -fsanitize=fuzzer)
else()
    hutch_test_programs(fuzz fuzz_driver hutch_engine hutch_image hutch_injector hutch_jail hutch_cli)
endif()
target_sources(fuzz-merge PRIVATE ../src/keeper/merge.c)
target_sources(fuzz-trust_setting PRIVATE ../src/keeper/trust_setting.c)
foreach(name ${names})
    file(GLOB corpus CONFIGURE_DEPENDS fuzz/corpus/${name}/*)
    hutch_test(fuzz/${name} fuzz-${name} ${corpus})
endforeach()

file(GLOB modules CONFIGURE_DEPENDS cli/test_*.py)
foreach(module ${modules})
    get_filename_component(name ${module} NAME_WE)
    string(REPLACE test_ "" name ${name})
    hutch_box_test(cli/${name} ${HUTCH_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${module})
endforeach()

add_subdirectory(faults)
hutch_test(differences ${CMAKE_CURRENT_SOURCE_DIR}/differences/run --quick)

# The caller builds the Debian image, which the other users could not.
hutch_test(debian-image ${support}/debian-image)
set_tests_properties(debian-image PROPERTIES FIXTURES_SETUP debian)
set_tests_properties(cli/debian cli/debian:delegated cli/debian:bare cli/dockerfiles cli/export
                     differences PROPERTIES FIXTURES_REQUIRED debian)

# Likewise Docker, which a suite that has only a loopback could not fetch.
hutch_test(docker-programs ${support}/with-docker true)
set_tests_properties(docker-programs PROPERTIES FIXTURES_SETUP docker FIXTURES_REQUIRED debian)
set_tests_properties(cli/drop_in PROPERTIES FIXTURES_REQUIRED "debian;docker")

# And the programs of each release.
hutch_test(released-programs ${CMAKE_CURRENT_SOURCE_DIR}/released/programs)
set_tests_properties(released-programs PROPERTIES FIXTURES_SETUP releases)
set_tests_properties(cli/upgrade cli/upgrade:delegated cli/upgrade:bare PROPERTIES
                     FIXTURES_REQUIRED releases)

hutch_box_test(demo ${support}/with-home $<TARGET_FILE:demo>)

# A label on a suite that has been renamed would end its reruns in silence.
foreach(name ${ids_suites} ${cgroups_suites})
    if(NOT TEST ${name})
        message(FATAL_ERROR "tests/labels.cmake names ${name}, which is not a suite")
    endif()
endforeach()

set_property(TEST ${unsanitized_suites} APPEND PROPERTY LABELS unsanitized)
set_property(TEST ${ungated_tests} APPEND PROPERTY LABELS ungated)

# The longest start first, so that none is left to run alone at the end.
set_tests_properties(debian-image docker-programs ${long_suites} PROPERTIES COST 100)
