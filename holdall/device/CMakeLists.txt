holdall_library(device
  SOURCES device.cpp event.cpp registry.cpp select.cpp stream.cpp
          cpu/cpu_event.cpp cpu/cpu_stream.cpp cpu/mark.cpp cpu/shared_marks.cpp
  PUBLIC holdall::base
  PRIVATE Threads::Threads)
