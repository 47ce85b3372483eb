lockstep_add_program(outage_trainer trainer.cpp)
lockstep_leave_unoptimised(outage_trainer)

# tests/run --full runs the long cases.
add_test(NAME outages COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/full.sh" $<TARGET_FILE_DIR:outage_trainer> *.hand.short*)
set_tests_properties(outages PROPERTIES LABELS net SKIP_RETURN_CODE 77)
