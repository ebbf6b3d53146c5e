// Lays a Document out for a terminal or a pipe.
#pragma once

#include <string>

#include "cli/render/document.hpp"

namespace memprof::render {

/// Breaks between words, and inside one that is longer than a line. Later lines are indented.
std::vector<std::string> wrapped(const Paragraph& paragraph, int width, int indent);

/// Of a column's cells, without its title.
int widest_text(const Table& table, std::size_t column);

/// No line is wider than 80 columns. A table that would be is continued below.
std::string to_text(const Document& document, bool colour);

}  // namespace memprof::render
