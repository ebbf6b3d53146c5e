#include "cli/top/host/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

constexpr const char* hidden = "***";

/// By how it ends, so that --hf-token is one and --max-tokens and --tokenizer are not.
bool names_a_secret(std::string_view text) {
  constexpr std::array endings = {"key",    "keys", "token",      "secret",      "password",
                                  "passwd", "pass", "pwd",        "auth",        "authorization",
                                  "bearer", "-hft", "credential", "credentials", "passphrase"};
  const std::string name =
      lower_case(text.substr(0, text.find_last_not_of("\"'\\-_0123456789") + 1));
  // argparse takes any unambiguous start of a flag.
  const bool shortened =
      name.size() > 4 && std::string_view("--api-key").starts_with(name) && name != "--api";
  return shortened ||
         std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

/// Where a key of a well-known shape starts, if there is one.
std::size_t find_bare_key(std::string_view word) {
  constexpr std::size_t shortest = 20;
  for (const char* prefix : {"sk-", "hf_", "nvapi-", "ghp_"}) {
    const std::size_t place = word.find(prefix);
    if (place == std::string_view::npos) continue;
    const bool starts =
        place == 0 || std::isalnum(static_cast<unsigned char>(word[place - 1])) == 0;
    if (starts && word.substr(place, word.find_first_of("/.", place) - place).size() >= shortest) {
      return place;
    }
  }
  return std::string_view::npos;
}

std::string without_url_secrets(std::string word) {
  const std::size_t scheme = word.find("://");
  if (scheme == std::string::npos) return word;
  const std::size_t host = scheme + 3;
  if (const std::size_t at = word.rfind('@'); at != std::string::npos && at > host) {
    word.replace(host, at - host, hidden);
  }
  const std::size_t query = word.find('?', host);
  return query == std::string::npos ? word : word.substr(0, query + 1) + hidden;
}

}  // namespace

std::string without_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> shown;
  // A flag may take several keys, and a key may have spaces: all is hidden up to the next flag.
  enum class State : std::uint8_t { showing, secret_is_next, hiding } state = State::showing;
  for (const std::string& argument : arguments) {
    // A shell's -c, or a rewritten process title, has many words in one argument.
    for (const std::string_view word : words_of(argument)) {
      if (state == State::secret_is_next) {
        shown.emplace_back(hidden);
        if (!word.starts_with('-') || !names_a_secret(word)) state = State::hiding;
        continue;
      }
      if (state == State::hiding && !word.starts_with("--") &&
          (!word.starts_with('-') || word.size() > 5))
        continue;
      state = State::showing;
      std::string text = without_url_secrets(std::string(word));
      std::size_t mark = text.find_first_of("=:");
      while (mark != std::string::npos && !names_a_secret(std::string_view(text).substr(0, mark))) {
        mark = text.find_first_of("=:", mark + 1);
      }
      if (mark != std::string::npos) {
        text.replace(mark + 1, std::string::npos, hidden);
        state = State::hiding;
      } else if (const std::size_t key = find_bare_key(text); key != std::string::npos) {
        text.replace(key, std::string::npos, hidden);
      } else if (names_a_secret(word) &&
                 (word.starts_with('-') || word.ends_with("Bearer") || word.ends_with('"'))) {
        state = State::secret_is_next;
      }
      shown.push_back(std::move(text));
    }
  }
  return joined(shown, " ");
}

}  // namespace memprof::top
