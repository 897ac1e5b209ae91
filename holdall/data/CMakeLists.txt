holdall_library(data
  SOURCES arrow/arrow_values.cpp examples/batch_prefetcher.cpp reading/binding.cpp block_encoder.cpp source/ranks.cpp text/byte_stream.cpp
          values/style.cpp values/words.cpp source/column_block.cpp source/column_names.cpp values/dates.cpp examples/encoder.cpp examples/example_store.cpp
          examples/feature_reader.cpp training/fit_tables.cpp vocabulary/id_file.cpp infer/kinds.cpp infer/infer_schema.cpp inspect.cpp
          vocabulary/key_counter.cpp training/leaks.cpp values/numbers.cpp vocabulary/number_bins.cpp one_offs.cpp vocabulary/open_tables.cpp options.cpp
          source/inputs.cpp training/prepare.cpp record_features.cpp text/records.cpp text/text_source.cpp reading/reader.cpp schema.cpp
          text/sniff.cpp text/text_file.cpp source/spill.cpp synthetic.cpp text/table_start.cpp arrow/table_files.cpp arrow/arrow_source.cpp
          vocabulary/vocabulary.cpp
  PUBLIC holdall::base holdall::config holdall::device holdall::distributed holdall::embedding
  PRIVATE holdall::io holdall_xxhash holdall_zstd FastFloat::fast_float ZLIB::ZLIB)
