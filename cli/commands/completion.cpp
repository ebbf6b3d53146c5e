#include "cli/commands/completion.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "cli/console/output.hpp"
#include "hardware/catalogue.hpp"
#include "memprof/error.hpp"
#include "models/formats/source.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::cli {
namespace {

// Each shell defines _memprof_offer and _memprof_files. The rest is the same in both: {0} are the
// commands, {1} the cases of a flag that takes a value, and {2} those of a command.
constexpr const char* shared_script = R"sh(_memprof_complete() {{
  local command=$1 previous=$2 current=$3
  if [[ -z $command ]]; then
    _memprof_offer {0}
    return
  fi
  case "$command $previous" in
{1}  esac
  case $command in
{2}  esac
}}
)sh";

constexpr const char* bash_script = R"sh(_memprof_offer() {
  local word listed=${current%"${current##*,}"}
  for word; do
    [[ $listed$word != "$current"* ]] || COMPREPLY+=("$listed$word")
  done
}
_memprof_files() {
  compopt -o filenames 2>/dev/null
  mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$current")
}
_memprof() {
  local at=$COMP_CWORD command='' current=${COMP_WORDS[COMP_CWORD]}
  COMPREPLY=()
  if [[ " ${COMP_WORDS[*]:0:at} " == *" -- "* ]]; then
    mapfile -t COMPREPLY < <([[ ${COMP_WORDS[at - 1]} != -- ]] || compgen -c -- "$current")
    _memprof_files
    return
  fi
  ((at < 2)) || command=${COMP_WORDS[1]}
  # Bash splits --gpu=t4 into three words.
  if [[ $current == = ]]; then current=''; elif [[ ${COMP_WORDS[at - 1]} == = ]]; then ((at--)); fi
  _memprof_complete "$command" "${COMP_WORDS[at - 1]}" "$current"
}
complete -F _memprof memprof
)sh";

constexpr const char* zsh_script = R"sh(_memprof_offer() {
  compset -P '*,'
  compadd -- "$@"
}
_memprof_files() { _files; }
_memprof() {
  local dashes=${words[(i)--]} command='' previous=${words[CURRENT - 1]}
  if ((dashes < CURRENT)); then
    compset -n $((dashes + 1))
    _normal
    return
  fi
  ((CURRENT < 3)) || command=${words[2]}
  if compset -P '--*='; then previous=${IPREFIX%=}; fi
  _memprof_complete "$command" "$previous" "$PREFIX"
}
compdef _memprof memprof
)sh";

std::vector<std::string> choices_of(const CLI::Option& option) {
  std::vector<std::string> words;
  if (option.check_lname("gpu")) {
    for (const Gpu& gpu : gpu_catalogue()) words.push_back(gpu.key);
  } else if (option.check_lname("model")) {
    for (const Preset& preset : presets()) words.emplace_back(preset.key);
  } else if (option.check_lname("runtime")) {
    words = runtimes_taking({"--runtime"});
  } else if (option.check_lname("dtype")) {
    words = {"auto"};
    for (const char* name : spellings(Dtype{})) words.emplace_back(name);
  } else if (option.get_type_name().find('|') != std::string::npos) {
    // As "cpu|cuda[:N]". Capitals stand for a value, as in "2%|SIZE".
    for (const std::string& word : split_at(option.get_type_name(), '|')) {
      const std::string plain = word.substr(0, word.find('['));
      if (plain == lower_case(plain)) words.push_back(plain);
    }
  }
  for (const OptionValue& row : values_of({})) {
    if (option.check_name(row.text.flag()) && !row.choices.empty()) words = row.choices;
  }
  return words;
}

/// The shell's commands that complete its value.
std::string completer_of(const CLI::Option& option) {
  std::string text;
  if (const auto words = choices_of(option); !words.empty())
    text = "_memprof_offer " + joined(words, " ") + "; ";
  for (const char* kind : {"FILE", "DIR", "PATH", "PROFILE", "MODEL"}) {
    if (option.get_type_name().starts_with(kind)) text += "_memprof_files; ";
  }
  return text;
}

}  // namespace

int completion_command(const CompletionFlags& flags) {
  const std::vector<std::string> shells = {"bash", "zsh"};
  if (std::ranges::count(shells, flags.shell) == 0)
    throw InputError(unknown_name("shell", flags.shell, shells));
  std::vector<std::string> commands;
  std::string values;
  std::string arguments;
  for (const CLI::App* command : flags.app->get_subcommands({})) {
    commands.push_back(command->get_name());
    std::vector<std::string> all_flags;
    std::string positional;
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_positional()) positional = completer_of(*option);
      std::vector<std::string> cases;
      for (const std::string& name : split_at(option->get_name(false, true), ',')) {
        if (!name.starts_with('-')) continue;
        all_flags.push_back(name);
        cases.push_back(fmt::format(R"("{} {}")", commands.back(), name));
      }
      if (!cases.empty() && option->get_items_expected_max() > 0)
        values += fmt::format("    {}) {}return ;;\n", joined(cases, " | "), completer_of(*option));
    }
    const std::string offer = "_memprof_offer " + joined(all_flags, " ") + "; ";
    arguments += fmt::format(
        "    {}) {};;\n", commands.back(),
        positional.empty()
            ? offer
            : fmt::format("if [[ $current == -* ]]; then {}else {}fi ", offer, positional));
  }
  print(fmt::format(fmt::runtime(shared_script), joined(commands, " "), values, arguments) +
        (flags.shell == "bash" ? bash_script : zsh_script));
  return 0;
}

}  // namespace memprof::cli
