// What reading a command line and writing one have in common.
#pragma once

#include <cmath>

#include "models/runtimes/command_line.hpp"

namespace memprof {

struct FlagRow {
  enum class Effect : std::uint8_t { modelled, harmless, secret, refused };
  enum class Values : std::uint8_t { none, one, optional, many };

  Effect effect = Effect::harmless;
  /// The first of each. A row may have only a variable.
  std::string name;
  std::string negation;
  std::string variable;
  /// Its first long name, or its variable's.
  std::string key;
  Values values = Values::none;
  Words tolerated;
  std::string partner;
  double since = 0;
  double until = INFINITY;

  std::string into;
  std::string type;
  std::map<std::string, std::string> words;
  std::string usual;
};

struct FlagTable::Given {
  /// Null for the model, where it has no flag.
  const FlagRow* row = nullptr;
  /// As they were typed, the flag first.
  Words words;
  /// The last one. For a switch, "true" or "false".
  std::string value;
};

/// Empty where it is unset, or has its default.
std::string stored_value(const FlagRow& row, const Deployment& deployment);
/// The words that give a row its value in `deployment`.
Words written(const FlagRow& row, const Deployment& deployment);

/// An address may hold a password or a signature, whichever flag has it.
bool is_signed(const std::string& word);
Words without_secrets(const FlagRow* row, Words words);

}  // namespace memprof
