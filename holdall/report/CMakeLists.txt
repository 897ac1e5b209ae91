# The style sheet is compiled in, so that the page stands alone.
file(READ style.css HOLDALL_REPORT_STYLE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS style.css)
file(CONFIGURE OUTPUT style.inc CONTENT "R\"css(@HOLDALL_REPORT_STYLE@)css\"\n" @ONLY)

holdall_library(report
  SOURCES chart.cpp engine_section.cpp html.cpp learning_section.cpp quality_section.cpp report.cpp
          table_section.cpp
  PRIVATE holdall::io holdall::model)
target_include_directories(holdall_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
