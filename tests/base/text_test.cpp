// Names, units and escapes.
#include "base/units.hpp"
#include "profile/names.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

TEST(Printable, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[31m\n"), "a\\x1b[31m\\x0a");
  EXPECT_EQ(printable("\xc2\x9b|\xe2\x80\xae|\xff|\xe0\x80\x80"),
            "\\u009b|\\u202e|\\xff|\\xe0\\x80\\x80");
  EXPECT_EQ(printable("modèle 模型"), "modèle 模型");
}

TEST(Names, SuggestTheNearest) {
  EXPECT_EQ(parse_name<Dtype>(" FP16", "dtype"), Dtype::fp16);
  EXPECT_INPUT_ERROR(parse_name<Dtype>("int9", "dtype"), "did you mean int4 or int8?");
  EXPECT_INPUT_ERROR(parse_name<Dtype>("double", "dtype"), "choose from fp32, fp16, bf16");
}

TEST(Units, ReadCounts) {
  EXPECT_EQ(parse_count("4k", "n"), 4096);
  EXPECT_EQ(parse_count("1.5K", "n"), 1536);
  for (const char* text : {"", "1.5", "4kb", "nan", "1e3", "0x10"}) {
    EXPECT_INPUT_ERROR(parse_count(text, "n"), "not a whole number");
  }
  EXPECT_INPUT_ERROR(parse_count("-1", "n"), "negative");
  EXPECT_INPUT_ERROR(parse_count("99999999999999999999999", "n"), "too large");
}

TEST(Units, ReadSizesInBothSystems) {
  EXPECT_EQ(parse_size("12GiB", "n"), 12 * gib);
  EXPECT_EQ(parse_size("1.5 gb", "n"), 1'500'000'000);
  EXPECT_INPUT_ERROR(parse_size("12", "n"), "with a unit");
  EXPECT_EQ(parse_size("12G", "n"), 12 * gib);
  EXPECT_INPUT_ERROR(parse_size("12 gigs", "n"), "with a unit");
}

TEST(Units, WriteSizes) {
  EXPECT_EQ(format_size(7'642'159'104), "7.12 GiB");
  EXPECT_EQ(format_size(7'642'159'104, Units::si), "7.64 GB");
  EXPECT_EQ(format_size(393'216), "384 KiB");
  EXPECT_EQ(format_size(-512), "-512 B");
}

}  // namespace
}  // namespace memprof
