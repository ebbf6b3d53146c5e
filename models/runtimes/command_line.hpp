// An engine's command line. One table of its flags reads such a line and writes one.
//
// The table is JSON:
//
//   programs   the words that start the engine, with no folder and no launcher
//   images     what the names of its CUDA images hold, where : also stands for the end; their
//              entry point is the first program
//   argparse   whether it takes --flag=value, any unique prefix, and its model with no flag
//   model_flag the flag with which such an engine's model is still written
//   variables  the prefix of its environment variables
//   length     the setting that fixes its longest context
//   modelled   {"flag": ROW, "into", "type", "words", "default"}, in the order of writing
//   harmless   rows that change no memory on the card, and `secret` those whose values are hidden
//   refused    rows that change it, or may, in a way that memprof does not model
//
// A ROW has its names, joined by commas; a switch's negation starts with !, and a variable with $.
// Then may come X, [X] or X... for its values; =A|B for those with which a refused flag changes
// nothing; +FLAG for one that must go with it; and >=VERSION or <=VERSION.
//
// A modelled flag goes `into` "model", "file", "revision", "config" or one of the options' keys,
// and else into the settings under its first long name. Its value is one of `words`, which maps the
// engine's to ours, or is of its `type`: "count", "tokens", "share", "text", "json", or "list",
// whose uses add up with commas between. "" leaves it unset. The values of X... are kept with
// spaces between.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "memprof/workload.hpp"

namespace memprof {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

/// How an engine is started, however that was typed.
struct Deployment {
  std::string model;
  /// The flag that names it, where the engine has several.
  std::string model_setting = "model";
  /// In a hub model's repository.
  std::optional<std::string> file;
  std::optional<std::string> revision;
  /// The runtime, its version, its layout and its settings.
  RunnerOptions options;

  bool operator==(const Deployment&) const = default;
};

/// What an engine is given. The words of its config file count before its arguments.
struct Invocation {
  Words arguments;
  Words config;
  Variables variables;
};

struct Reading {
  Deployment deployment;
  /// All that it was given, as arguments, with *** for each secret.
  Words arguments;
  /// The file that it would read more from.
  std::optional<std::string> config_file;
  /// Why memprof cannot size it. They hold no secret.
  std::vector<std::string> problems;
  /// Those of its variables that the table lacks.
  std::vector<std::string> unknown_variables;
};

/// For an engine whose flags count otherwise than the options do.
struct Dialect {
  /// From what its flags say to what that means. Throws InputError.
  void (*read)(RunnerOptions&) = [](RunnerOptions&) {};
  /// And back.
  void (*write)(RunnerOptions&) = [](RunnerOptions&) {};
};

struct FlagRow;

class FlagTable {
 public:
  explicit FlagTable(std::string_view json, Dialect dialect = {});
  ~FlagTable();

  /// What follows the engine's program in `command`. Unset if that is another program.
  std::optional<Words> arguments_in(std::span<const std::string> command) const;
  bool has_image(std::string_view image) const;
  bool has_flag(const std::string& name) const;
  /// Whether `arguments` have a flag for the option that has `key`.
  bool sets(const Words& arguments, const std::string& key) const;
  /// Of the first flag for that setting, or else past the last.
  std::size_t position(const Words& arguments, const std::string& key) const;
  bool has_setting(const std::string& key) const;

  /// `options` has the runtime and its version, if one is known. It reads on past a problem.
  Reading read(const Invocation& invocation, const RunnerOptions& options = {}) const;

  /// With no flag that has its default.
  Words write_flags(Deployment deployment) const;
  /// The whole command, for a shell.
  std::string write(const Deployment& deployment) const;
  /// The same from the user's own `arguments`, changed only where `after` differs from `before`.
  std::string rewrite(const Words& arguments, Deployment before, Deployment after) const;

  std::string length_setting;
  std::string variable_prefix;

 private:
  struct Given;
  /// To the last row, from the parts of its text.
  void add_names(const Words& parts);
  /// Null, or the row and whether that name negates it.
  std::pair<const FlagRow*, bool> find(std::string name) const;
  std::vector<Given> split(const Words& arguments, std::vector<std::string>& problems) const;

  std::vector<Given> from_variables(const Variables& variables, Words& unknown) const;
  std::string unknown_flag(const std::string& flag) const;
  Words model_words(const Deployment& deployment) const;

  std::vector<Words> programs_;
  Words images_;
  bool is_argparse_ = false;
  std::string model_flag_;
  Dialect dialect_;

  std::vector<FlagRow> rows_;
  /// Every spelling, to its row and whether it negates that.
  std::map<std::string, std::pair<std::size_t, bool>> names_;
};

/// The refusal of a flag, or of one use of it.
std::string unmodelled(const std::string& what);

}  // namespace memprof
