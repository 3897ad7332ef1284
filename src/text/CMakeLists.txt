find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(ONIGURUMA REQUIRED IMPORTED_TARGET oniguruma>=6.9.5)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

megalith_layer(text megalith_data)
target_link_libraries(megalith_text PRIVATE simdjson::simdjson ZLIB::ZLIB PkgConfig::ONIGURUMA
                      PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC PkgConfig::ZSTD protozero)
megalith_embed(text chat/chat_bridge.py kChatBridge)

add_subdirectory(parquet)
