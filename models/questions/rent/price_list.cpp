// Reads a price list. docs/plan.md has its titles.
#include <fmt/format.h>

#include <set>

#include "base/cells.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"
#include "models/questions/rent/prices.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

constexpr std::size_t longest_cell = 100;
constexpr std::size_t most_rows_above_titles = 20;
constexpr std::size_t most_columns = 100;
constexpr std::int64_t most_machine_gpus = 1024;
/// A card's nominal gigabytes, over the GiB that CUDA reports.
constexpr double least_nominal_size = 0.97;
constexpr double most_nominal_size = 1.12;

enum class Column : std::uint8_t {
  card,
  count,
  price,
  card_price,
  memory,
  interface,
  period,
  currency,
  provider,
  remark
};

/// Each title as plain_title gives it.
const std::map<Column, std::string_view> titles_of = {
    {Column::card, "gpu,card,gpu model,gpu name,gpu type"},
    {Column::count, "gpus,gpus node,gpus machine,gpus number,count,count gpu"},
    {Column::price, "price,price total,machine price,node price,instance price"},
    {Column::card_price, "gpu price,card price"},
    {Column::memory, "vram,gpu memory"},
    {Column::interface, "interface,factor form"},
    {Column::period, "unit,period"},
    {Column::currency, "currency"},
    {Column::provider, "provider,cloud,vendor"},
    {Column::remark, "note,notes,region,instance,url,date,vcpus,price spot"}};

/// Its words in alphabetical order, with one spelling each, and without those that say "an hour".
std::string plain_title(const std::string& title) {
  static const std::regex word(R"([a-z0-9]+|[#$]|€|£|[^\x01-\x7f]+)");
  static const std::map<std::string, std::string> spellings = {
      {"cost", "price"},     {"usd", "price"}, {"eur", "price"}, {"gbp", "price"}, {"$", "price"},
      {"€", "price"},        {"£", "price"},   {"#", "number"},  {"no", "number"}, {"qty", "count"},
      {"quantity", "count"}, {"per", ""},      {"of", ""},       {"h", ""},        {"hr", ""},
      {"hour", ""},          {"hourly", ""},   {"gb", ""}};
  const std::string text = lower_case(title.substr(0, longest_cell));
  std::set<std::string> words;
  for (std::sregex_iterator at(text.begin(), text.end(), word), end; at != end; ++at)
    words.insert(spellings.contains(at->str()) ? spellings.at(at->str()) : at->str());
  words.erase("");
  return joined(Cells(words.begin(), words.end()), " ");
}

std::optional<Column> column_of(const std::string& title) {
  const std::string plain = plain_title(title);
  for (const auto& [column, titles] : titles_of) {
    if (std::ranges::count(split_at(titles, ','), plain) > 0) return column;
  }
  return std::nullopt;
}

/// Empty if `text` names none.
std::string currency_in(const std::string& text) {
  for (const auto& [sign, code] : {std::pair("$", "usd"), {"€", "eur"}, {"£", "gbp"}}) {
    if (text.find(sign) != std::string::npos || lower_case(text).find(code) != std::string::npos)
      return sign;
  }
  return "";
}

/// As "2.49", "$2.49/h" or "2,49 €".
double read_price(const std::string& cell, char separator) {
  static const std::regex form(
      R"((?:us\$|\$|€|£|usd|eur|gbp)? *(\d*)([.,]?)(\d+) *(?:\$|€|£|usd|eur|gbp)? *(?:/ *h(?:r|our)?)?)");
  const std::string text = lower_case(cell.substr(0, longest_cell));
  std::smatch parts;
  if (!std::regex_match(text, parts, form))
    throw InputError(in_quotes(cell) + " is not an hour's price, such as 2.49");
  // The separator shows which mark a spreadsheet's decimals have. The other may mark thousands.
  const std::string decimal_mark = separator == ',' ? "." : separator == ';' ? "," : "";
  if (parts[2] != "" && parts[2] != decimal_mark && parts[3].length() == 3 && parts[1] != "0" &&
      parts[1] != "")
    throw InputError(
        in_quotes(cell) +
        " is ambiguous, since its mark may be of thousands; give it two or four decimals, or none");
  const double price = std::stod(parts[1].str() + (parts[2] == "" ? "" : ".") + parts[3].str());
  if (price <= 0 || price > 1e9) throw InputError(in_quotes(cell) + " cannot be an hour's price");
  return price;
}

std::string first_few_of(const std::set<std::string>& names) {
  constexpr std::ptrdiff_t most = 8;
  return joined(Cells(names.begin(), std::next(names.begin(), std::min(most, std::ssize(names))))) +
         (std::ssize(names) > most ? " and others" : "");
}

class PriceReader {
 public:
  PriceReader(Cells titles, char separator, const std::vector<Gpu>& own_cards)
      : titles_(std::move(titles)), separator_(separator), own_cards_(own_cards) {
    while (titles_.back().empty()) titles_.pop_back();
    for (std::size_t i = 0; i < titles_.size(); ++i) {
      std::optional<Column> column = column_of(titles_[i]);
      if (!column) {
        throw InputError(
            fmt::format("the column {} is not one that memprof knows, and could change a card or a "
                        "price. Title it gpu, gpus, "
                        "price (an hour's), price per GPU, vram or interface if it is one of "
                        "those, and else note",
                        in_quotes(titles_[i])));
      }
      is_per_card_ |= column == Column::card_price;
      if (column == Column::card_price) column = Column::price;
      if (const auto [first, is_new] = places_.emplace(*column, i);
          !is_new && column != Column::remark) {
        throw InputError(fmt::format("either of the columns {} and {} could be meant; rename one",
                                     in_quotes(titles_[first->second]), in_quotes(titles_[i])));
      }
    }
    if (!places_.contains(Column::price)) throw InputError("it has no column for the price");
    prices_.currency = currency_in(titles_[places_[Column::price]]);
  }

  void add(Cells cells) {
    while (cells.size() > titles_.size() && cells.back().empty()) cells.pop_back();
    if (cells[0].starts_with('#')) return;
    if (cells.size() > titles_.size())
      throw InputError("it has more cells than there are titles; a decimal comma needs quotes");
    cells.resize(titles_.size());
    const auto cell = [&](Column column) {
      return places_.contains(column) ? cells[places_[column]] : "";
    };
    const std::string price = cell(Column::price);
    const std::string gpus = cell(Column::count);
    if (cell(Column::card).empty() || price.empty() || price == "-" || lower_case(price) == "n/a")
      return;
    const Gpu* gpu = card_of(cell(Column::card), cell(Column::interface), cell(Column::memory));
    if (gpu == nullptr) return;
    // "Contact sales", or a slice of a card.
    const bool unpriced = price.find_first_of("0123456789") == std::string::npos;
    if (unpriced || gpus.starts_with("0.") || gpus.starts_with("0,")) {
      skipped_.insert(unpriced ? "the price " + in_quotes(price) : in_quotes(gpus) + " GPUs");
      return;
    }
    if (const std::string period = plain_title(cell(Column::period));
        !period.empty() && period != "price")
      throw InputError("its price is by " + in_quotes(cell(Column::period)) +
                       ", and must be an hour's");
    Machine machine{.gpu = gpu->key,
                    .cost_per_hour = read_price(price, separator_),
                    .provider = cell(Column::provider)};
    std::string currency = currency_in(price + cell(Column::currency) + cell(Column::period));
    if (currency.empty() && !cell(Column::currency).empty())
      currency = cell(Column::currency) + " ";
    if (!currency.empty() && !prices_.currency.empty() && currency != prices_.currency)
      throw InputError(fmt::format("it mixes {} and {}", prices_.currency, currency));
    if (!currency.empty()) prices_.currency = currency;
    if (!gpus.empty()) {
      const std::int64_t count = parse_count(gpus, "the number of GPUs");
      check_range("the number of GPUs", count, 1, most_machine_gpus);
      machine.gpus = count;
      if (is_per_card_) machine.cost_per_hour *= static_cast<double>(count);
    }
    prices_.machines.push_back(std::move(machine));
  }

  Prices finish(const std::string& source) {
    if (prices_.machines.empty()) {
      throw InputError("it has no price for any card of `memprof list gpus`" +
                       (unknown_.empty() ? "" : ", but names " + first_few_of(unknown_)));
    }
    if (!skipped_.empty())
      prices_.notes.push_back(
          fmt::format("WARNING: rows with {} are left out.", first_few_of(skipped_)));
    if (!unknown_.empty()) {
      prices_.notes.push_back(
          fmt::format("WARNING: the prices of {} are left out. Name a card as `memprof list gpus` "
                      "does, as in a100-80gb.",
                      first_few_of(unknown_)));
    }
    prices_.source = fmt::format(
        "{}; its column {} is read as an hour of {}", source,
        in_quotes(titles_[places_[Column::price]]),
        places_.contains(Column::count) && !is_per_card_ ? "the whole machine" : "one card");
    return std::move(prices_);
  }

 private:
  /// Null, with a note, unless a card has that name, that interface and that memory.
  const Gpu* card_of(const std::string& name, const std::string& interface,
                     const std::string& memory) {
    // Sellers write GB for GiB.
    const std::string digits = memory.substr(0, memory.find_first_not_of("0123456789."));
    if (!memory.empty() &&
        (digits.empty() || !std::set<std::string>{"", "g", "gb", "gib"}.contains(
                               lower_case(trimmed(memory.substr(digits.size()))))))
      throw InputError(in_quotes(memory) + " is not one card's memory, such as 80GB");
    const double size = std::strtod(digits.c_str(), nullptr);
    const bool is_pcie = lower_case(interface).starts_with("pci");
    const std::string sized = fmt::format(" {:.0f}GB", size);
    const Cells spellings = {name + interface + sized, name + interface,
                             is_pcie ? name + "PCIe" : "", is_pcie ? name : ""};
    for (const std::string& tried : spellings) {
      const auto own = std::ranges::find_if(own_cards_, [&](const Gpu& gpu) {
        return gpu.key == tried || lower_case(gpu.name) == lower_case(tried);
      });
      const Gpu* gpu = own != own_cards_.end() ? &*own : look_up_gpu(tried);
      if (gpu == nullptr || gpu->compute_capability < least_virtual_capability ||
          (is_pcie && virtual_gpu::has_nvlink(gpu->compute_capability, gpu->name)))
        continue;
      const double nominal = size * gib / static_cast<double>(gpu->capacity_bytes);
      if (memory.empty() || (nominal > least_nominal_size && nominal < most_nominal_size))
        return gpu;
    }
    unknown_.insert(
        in_quotes(trimmed(name + (interface.empty() ? "" : " " + interface) + " " + memory)));
    return nullptr;
  }

  Cells titles_;
  char separator_;
  const std::vector<Gpu>& own_cards_;
  std::map<Column, std::size_t> places_;
  /// Whether the price is one card's, although the rows count cards.
  bool is_per_card_ = false;
  std::set<std::string> unknown_;
  std::set<std::string> skipped_;
  Prices prices_;
};

}  // namespace

Prices read_prices(std::string_view text, const std::string& source,
                   const std::vector<Gpu>& own_cards) {
  std::string place;
  try {
    // A sheet may have a heading above its titles.
    for (const char separator : {',', ';', '\t'}) {
      std::string_view rest = text;
      for (std::size_t row = 1; row <= most_rows_above_titles; ++row) {
        const Cells titles = take_row(rest, separator);
        if (titles.size() < 2 || titles.size() > most_columns ||
            std::ranges::count(titles, Column::card, column_of) == 0)
          continue;
        PriceReader reader(titles, separator, own_cards);
        while (!rest.empty()) {
          place = fmt::format(", row {}", ++row);
          reader.add(take_row(rest, separator));
        }
        place.clear();
        return reader.finish(source);
      }
    }
    throw InputError("it needs a line of titles, as gpu,price, where the price is an hour's");
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot read the prices in {}{}: {}", source, place, error.what()));
  }
}

}  // namespace memprof
