#include "cli/request/shell.hpp"

#include <unistd.h>

#include <utility>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

constexpr const char* name_characters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
constexpr std::size_t largest_expansion_bytes = 1 << 20;

class ScriptReader {
 public:
  ScriptReader(std::string_view script, const Variables& variables)
      : rest_(script), variables_(variables) {}

  bool has_ended() const { return rest_.empty(); }

  Words next_command() {
    while (!rest_.empty()) {
      if (rest_.starts_with("\\\n") || rest_.starts_with("\\\r\n")) {
        take_through('\n');
      } else if (rest_[0] == '#' && !word_) {
        take(rest_.find('\n'));
      } else if (rest_[0] == '>' || rest_[0] == '<' || rest_.starts_with("&>")) {
        // A number before it is a descriptor's, and the word after it a file's.
        if (word_ && word_->find_first_not_of("0123456789") == std::string::npos) word_.reset();
        end_word();
        take(rest_.find_first_not_of("<>&"));
        is_redirection_ = true;
      } else if (std::string_view(";&|\n").find(rest_[0]) != std::string_view::npos) {
        take(1);
        break;
      } else if (trimmed(rest_.substr(0, 1)).empty()) {
        take(1);
        end_word();
      } else {
        read_piece();
      }
    }
    end_word();
    return std::exchange(words_, {});
  }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_through(char end) {
    const std::size_t at = rest_.find(end, 1);
    if (at == std::string_view::npos)
      throw InputError(std::string("the script lacks a closing ") + end);
    return take(at + 1);
  }

  void add(std::string_view text) { (word_ ? *word_ : word_.emplace()) += text; }

  void end_word() {
    if (word_ && !std::exchange(is_redirection_, false)) words_.push_back(*word_);
    word_.reset();
  }

  /// What a command would print is unknown, so $(...) stays as it is.
  std::string take_expansion() {
    if (rest_.starts_with("$(")) return std::string(take_through(')'));
    return expanded(rest_.starts_with("${") ? take_through('}')
                                            : take(rest_.find_first_not_of(name_characters, 1)),
                    variables_);
  }

  void read_piece() {
    if (rest_[0] == '\'') {
      const std::string_view quoted = take_through('\'');
      add(quoted.substr(1, quoted.size() - 2));
    } else if (rest_[0] == '"') {
      read_double_quotes();
    } else if (rest_[0] != '$') {
      add(rest_[0] == '\\' ? take(2).substr(1) : take(1));
    } else if (rest_.starts_with("$(") || (word_ && word_->ends_with('='))) {
      add(take_expansion());
    } else {
      // Outside quotes, a variable may hold several words.
      for (const char c : take_expansion()) trimmed({&c, 1}).empty() ? end_word() : add({&c, 1});
    }
  }

  void read_double_quotes() {
    add(take(1).substr(1));
    while (!rest_.starts_with('"')) {
      if (rest_.empty()) throw InputError("the script lacks a closing \"");
      const bool escapes = rest_.size() > 1 && rest_[0] == '\\' &&
                           std::string_view("\"\\$`").find(rest_[1]) != std::string_view::npos;
      add(escapes           ? std::string(take(2).substr(1))
          : rest_[0] == '$' ? take_expansion()
                            : std::string(take(1)));
    }
    take(1);
  }

  std::string_view rest_;
  const Variables& variables_;
  Words words_;
  std::optional<std::string> word_;
  bool is_redirection_ = false;
};

}  // namespace

bool assign(const std::string& word, Variables& variables) {
  const std::size_t equals = word.find_first_not_of(name_characters);
  if (equals == 0 || equals == std::string::npos || word[equals] != '=') return false;
  variables[word.substr(0, equals)] = word.substr(equals + 1);
  return true;
}

Variables own_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) assign(*entry, variables);
  // That is of this machine's cards, and --gpu names another's.
  variables.erase("CUDA_VISIBLE_DEVICES");
  return variables;
}

std::string expanded(std::string_view text, const Variables& variables, bool for_kubernetes) {
  std::string result;
  for (std::size_t at = 0; (at = text.find('$')) != std::string_view::npos &&
                           result.size() < largest_expansion_bytes;) {
    result += text.substr(0, at);
    text.remove_prefix(at);
    const bool is_closed = text.starts_with(for_kubernetes ? "$(" : "${");
    const std::size_t start = is_closed ? 2 : 1;
    const std::size_t name_end =
        std::min(text.find_first_not_of(name_characters, start), text.size());
    const std::size_t close = is_closed ? text.find(for_kubernetes ? ')' : '}') : name_end - 1;
    if (close == std::string_view::npos) break;
    const auto found = variables.find(std::string(text.substr(start, name_end - start)));
    const std::string_view modifier = is_closed ? text.substr(name_end, close - name_end) : "";
    const bool is_known = found != variables.end() && (is_closed || !for_kubernetes);
    if ((modifier.starts_with(":-") && (!is_known || found->second.empty())) ||
        (modifier.starts_with('-') && !is_known)) {
      result += modifier.substr(modifier.find('-') + 1);
    } else {
      result += is_known ? found->second : text.substr(0, close + 1);
    }
    // $$ is a $ that is left for the container's shell.
    text.remove_prefix(text.starts_with("$$") ? 2 : close + 1);
  }
  return result += text;
}

void for_each_command(std::string_view script, const Variables& variables,
                      const std::function<bool(const Words&)>& visit) {
  for (ScriptReader reader(script, variables);
       !reader.has_ended() && !visit(reader.next_command());) {
  }
}

}  // namespace memprof::cli
