if(NOT TARGET sealift::torch)
  return()
endif()

find_package(CLI11 CONFIG QUIET)
find_package(ZLIB QUIET)
if(NOT CLI11_FOUND OR NOT ZLIB_FOUND)
  message(STATUS "sealift: leaving out the harness and the demo, which need CLI11 and zlib")
  return()
endif()
find_package(Threads REQUIRED)

# All that can do without LibTorch, which is slow to compile.
add_library(sealift_programs STATIC
  common/examples.cpp
  common/process.cpp
  demo/fashion_mnist.cpp
  demo/idx.cpp
  demo/options.cpp
  harness/options.cpp)
target_compile_features(sealift_programs PUBLIC cxx_std_20)
target_include_directories(sealift_programs PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(sealift_programs PRIVATE
  CLI11::CLI11 Threads::Threads ZLIB::ZLIB sealift_warnings)

foreach(program harness demo)
  add_executable(sealift_${program} ${program}/main.cpp)
  target_link_libraries(sealift_${program} PRIVATE sealift_programs)
  sealift_use_torch(sealift_${program})
endforeach()
sealift_compile_quickly(sealift_harness)

# Tests

add_executable(sealift_write_idx tests/write_idx.cpp)
target_link_libraries(sealift_write_idx PRIVATE sealift_programs sealift_warnings)

function(sealift_script_test name script)
  add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/tests/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 180)
endfunction()

set(harness $<TARGET_FILE:sealift_harness>)
set(demo $<TARGET_FILE:sealift_demo>)

sealift_script_test(Harness.MatchesOneProcessWithEveryOptimizer expect.sh 0
  "::Adam, .* identical" "::SGD, .* identical" "::AdamW, .* identical" "::RMSprop, .* identical"
  "::Adagrad, .* identical" "^every worker matches" -- ${harness})
sealift_script_test(Harness.SaysThatItHasNoGpu expect.sh 0
  "^there is no GPU" "^worker 0 .* on cpu: .* identical"
  -- ${CMAKE_COMMAND} -E env CUDA_VISIBLE_DEVICES= ${harness} --workers 1)
sealift_script_test(Harness.TrainsOnGpusForAParentThatSeesNone expect.sh 0
  "and this process none" "^worker 0 .* on cuda:0: .* identical" -- ${harness} --workers 1)
set_tests_properties(Harness.TrainsOnGpusForAParentThatSeesNone PROPERTIES
  SKIP_REGULAR_EXPRESSION "there is no GPU")
sealift_script_test(Harness.IgnoresStrayOutput expect.sh 0
  "^stray output from \"/\"" "^every worker matches" -- ${harness} --workers 1 --fault print)
sealift_script_test(Harness.TakesItsWorkersWithItWhenKilled orphan.sh ${harness})
sealift_script_test(Harness.NamesTheWorkerAndStopsTheOthers expect.sh 1
  "^error: worker 1 .pid [0-9]+. died of signal 9 " "^started worker 2"
  -- ${harness} --workers 3 --fault die --faulty-worker 1)

# Expects `fault` to end the run with an error that starts with `error`. Further arguments match
# its other lines.
function(sealift_fault_test name fault error)
  set(timeout 60)
  if(fault MATCHES "^hang")
    set(timeout 3)
  endif()
  sealift_script_test(Harness.${name} expect.sh 1 "^error: worker 0 .pid [0-9]+. ${error}" ${ARGN}
    -- ${harness} --workers 1 --steps 2 --fault ${fault} --timeout ${timeout})
endfunction()

sealift_fault_test(ReportsDeathInMidMessage die-mid-message
  "died of signal 9 .* before its result arrived: cannot deserialize")
sealift_fault_test(ReportsExitStatus exit "exited with status 3 before its result arrived")
sealift_fault_test(RelaysAnException throw
  "threw an exception before its result arrived: this worker refuses to reply")
sealift_fault_test(RelaysAnExceptionWhileSending throw-early
  "threw an exception before it took its job: this worker refuses to start")
sealift_fault_test(TimesOutWithNoReply hang "timed out after 3 s before its result arrived")
sealift_fault_test(TimesOutInMidMessage hang-mid-message
  "timed out after 3 s before its result arrived")
sealift_fault_test(TimesOutWhenNotRead hang-early "timed out after 3 s before it took its job")
sealift_fault_test(TimesOutAtExit hang-at-exit "timed out after 3 s after its last job")

set(differs "differs from training in one process:")
sealift_fault_test(NoticesOneBitOfAParameter flip-parameter ${differs}
  "parameter output.bias differs in 1 of 10 values")
sealift_fault_test(NoticesOneBitOfABuffer flip-buffer ${differs}
  "buffer norm1.running_mean differs in 1 of 4 values")
sealift_fault_test(NoticesOneBitOfOptimizerState flip-optimizer ${differs}
  "optimizer state output.bias.exp_avg differs in 1 of 10 values")
sealift_fault_test(NoticesAnotherGeneratorState advance-rng ${differs} "generator state differs")
sealift_fault_test(NoticesADetachedOptimizer detach-optimizer
  "returned a model that a further step does not move")
sealift_fault_test(NoticesWhatOnlyAFurtherStepShows eval-mode
  "differs from training in one process after a further step" "buffer norm1.running_mean differs")

sealift_script_test(Demo.LearnsFromGeneratedDataAndSaysSo expect.sh 0
  "uses generated data" "Accuracy +(9[0-9]|100)[.]" "all 10000 are identical"
  -- ${demo} --system-folder absent --steps 40 --output generated.slift)
sealift_script_test(Demo.LearnsFromPlainAndGzippedFiles demo_data.sh
  ${demo} $<TARGET_FILE:sealift_write_idx> good)
sealift_script_test(Demo.RefusesBadFiles demo_data.sh
  ${demo} $<TARGET_FILE:sealift_write_idx> bad)
