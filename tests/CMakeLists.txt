include(GoogleTest)

# The tests of one folder of holdall/, as one program.
function(holdall_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main fmt::fmt)
  holdall_compile_options(${folder}_test)
  # The tests' own code is not worth optimising hard, and compiles twice as fast this way.
  target_compile_options(${folder}_test PRIVATE -O1)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

holdall_test(base holdall::base)
holdall_test(io holdall::io)
holdall_test(config holdall::config)
holdall_test(device holdall::device)
holdall_test(embedding holdall::embedding)
holdall_test(monitoring holdall::benchmark_params holdall::monitoring)
holdall_test(distributed holdall::distributed)
holdall_test(rpc holdall::rpc)
holdall_test(sharding holdall::sharding)
holdall_test(data holdall::data ZLIB::ZLIB)
holdall_test(model holdall::model)
