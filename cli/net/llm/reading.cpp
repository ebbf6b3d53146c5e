#include "cli/net/llm/reading.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::llm {
namespace {

constexpr std::size_t most_sentences = 12;
constexpr std::size_t longest_sentence = 500;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c >= 'a' && c <= 'z'; }

bool among(const std::string& word, std::string_view list) {
  return !word.empty() && list.find(" " + word + " ") != std::string_view::npos;
}

struct Figure {
  double value = 0;
  /// Half of its last digit.
  double rounding = 0;
  std::string unit;
};

struct Terms {
  std::vector<Figure> figures;
  /// Those with digits in them, as int8 or h100, too.
  std::set<std::string> words;
};

/// A word that follows a number is its unit if it could be one.
std::string unit_of(const std::string& word, bool attached) {
  constexpr std::string_view units =
      " b kb mb gb tb kib mib gib tib byte bytes kilobytes megabytes gigabytes terabytes gibibytes "
      "mebibytes "
      "ms s sec second seconds milliseconds minutes hours x times k m million billion tok w watts "
      "gpus cards users ";
  if (word == "percent") return "%";
  return attached || among(word, units) ? word : "";
}

Terms terms_of(const std::string& raw) {
  const std::string text = lower_case(raw) + ' ';
  const auto word_at = [&](std::size_t from) {
    std::size_t end = from;
    while (end < text.size() && (is_letter(text[end]) || is_digit(text[end]))) ++end;
    return text.substr(from, end - from);
  };
  Terms terms;
  for (std::size_t i = 0; i < text.size();) {
    if (is_letter(text[i])) {
      i += terms.words.insert(word_at(i)).first->size();
    } else if (is_digit(text[i])) {
      std::string number;
      for (; is_digit(text[i]) || ((text[i] == '.' || text[i] == ',') && is_digit(text[i + 1]));
           ++i) {
        if (text[i] != ',') number += text[i];
      }
      Figure figure{.value = NAN};
      std::from_chars(number.data(), number.data() + number.size(), figure.value);
      const std::size_t point = number.find('.');
      if (point != std::string::npos)
        figure.rounding = 0.5 * std::pow(0.1, number.size() - point - 1);
      const std::size_t next = std::min(text.size() - 1, i + (text[i] == ' ' ? 1 : 0));
      figure.unit = text[next] == '%' ? "%" : unit_of(word_at(next), next == i);
      if (text.compare(next, 8, "tokens/s") == 0 || text.compare(next, 10, "tokens per") == 0)
        figure.unit = "tok";
      terms.figures.push_back(figure);
    } else {
      ++i;
    }
  }
  return terms;
}

bool is_backed(const Terms& said, const Terms& facts) {
  constexpr std::string_view number_words =
      " two three four five six seven eight nine ten eleven twelve fifteen sixteen twenty thirty "
      "forty fifty sixty "
      "seventy eighty ninety hundred thousand million billion half halve halves halved twice "
      "double doubles doubled "
      "triple third thirds quarter quarters tenfold ";
  const auto known_figure = [&](const Figure& figure) {
    return std::ranges::any_of(facts.figures, [&](const Figure& fact) {
      return fact.unit == figure.unit &&
             std::abs(fact.value - figure.value) <= figure.rounding + 1e-9;
    });
  };
  const auto known_word = [&](const std::string& word) {
    return facts.words.contains(word) ||
           (!among(word, number_words) && std::ranges::none_of(word, is_digit));
  };
  return std::ranges::all_of(said.figures, known_figure) &&
         std::ranges::all_of(said.words, known_word);
}

void remove_reasoning(std::string& answer) {
  for (const std::string tag : {"think", "thinking", "reasoning"}) {
    // Some templates open the tag in the prompt, and an answer that was cut never closes it.
    const std::size_t end = lower_case(answer).rfind("</" + tag + ">");
    if (end != std::string::npos) answer.erase(0, end + tag.size() + 3);
    answer.erase(std::min(answer.size(), lower_case(answer).find("<" + tag + ">")));
  }
}

std::vector<std::string> sentences_of(const std::string& answer) {
  std::vector<std::string> sentences(1);
  for (const std::string& raw : split_at(answer, '\n')) {
    std::string line(trimmed(raw));
    const std::size_t marker = line.find_first_not_of("0123456789");
    const bool numbered =
        marker > 0 && marker <= 2 &&
        (line.compare(marker, 2, ". ") == 0 || line.compare(marker, 2, ") ") == 0);
    const bool item = numbered || line.starts_with("- ") || line.starts_with("* ");
    const bool skipped = line.empty() || line.starts_with("```") || line.starts_with('#');
    if (item || skipped) sentences.emplace_back();
    if (skipped) continue;
    if (item) line.erase(0, line.find(' ') + 1);
    std::erase_if(line, [](char c) { return c == '*' || c == '`'; });
    line += ' ';
    for (std::size_t i = 0; i < line.size(); ++i) {
      sentences.back() += line[i];
      if (line[i] == ' ' && i > 0 &&
          std::string_view(".!?").find(line[i - 1]) != std::string_view::npos)
        sentences.emplace_back();
    }
  }
  return sentences;
}

}  // namespace

Reading check_reading(std::string answer, const std::string& facts) {
  constexpr std::string_view subjects =
      " memory weights cache activations fit fits gpu decode prefill int8 peak ";
  remove_reasoning(answer);
  const Terms known = terms_of(facts);
  Reading reading;
  std::vector<std::string> kept;
  bool on_subject = false;
  for (const std::string& raw : sentences_of(answer)) {
    const std::string sentence(trimmed(raw));
    const Terms said = terms_of(sentence);
    if (said.words.size() < 2 || std::ranges::count(kept, sentence) > 0 ||
        kept.size() == most_sentences)
      continue;
    if (sentence.size() > longest_sentence || !is_backed(said, known)) {
      ++reading.dropped;
      continue;
    }
    kept.push_back(sentence);
    on_subject = on_subject || std::ranges::any_of(said.words, [&](const std::string& word) {
                   return among(word, subjects);
                 });
  }
  if (!on_subject) throw RunError("it said nothing about the profile that its figures bear out");
  reading.text = joined(kept, " ");
  return reading;
}

}  // namespace memprof::llm
