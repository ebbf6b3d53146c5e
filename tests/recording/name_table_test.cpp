#include "recording/name_table.hpp"

#include <gtest/gtest.h>

namespace memprof {
namespace {

TEST(NameTable, JoinsRegionsAndHidesIndices) {
  NameTable table;
  const NameId mlp = table.region(table.region(0, "layers.7"), "mlp");
  EXPECT_EQ(table.name(mlp), "layers.*.mlp");
  EXPECT_EQ(table.region(0, "layers.31.mlp"), mlp);
  EXPECT_EQ(table.name(table.region(0, "fc1")), "fc1");
}

TEST(NameTable, StaysBounded) {
  NameTable table;
  NameId last = 0;
  for (int i = 0; i < 5000; ++i) last = table.phase("request " + std::to_string(i));
  EXPECT_EQ(table.name(last), NameTable::overflow_name);
  EXPECT_EQ(table.name(table.phase("request 3")), "request 3");
}

}  // namespace
}  // namespace memprof
