// Separators, quotes and line ends.
#include "base/table_row.h"

#define TOO_LONG "the row is longer than 1 MiB"

// Copies from `in` to `out`, which therefore never gets ahead by more than the last cell's NUL.
typedef struct splitter {
    const char *in, *limit;
    char *out;
    char separator;
} splitter;

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

static void skip_blanks(splitter *self) {
    while (self->in < self->limit && is_blank(*self->in) && *self->in != self->separator)
        self->in++;
}

static bool at_cell_end(const splitter *self) {
    char c = *self->in;
    return self->in == self->limit || c == self->separator || c == '\n' || c == '\r' || c == '\0';
}

static const char *copy_quoted(splitter *self, hr_row *row) {
    for (self->in++;; *self->out++ = *self->in++) {
        if (self->in == self->limit || !*self->in) return "a quote is opened and never closed";
        row->line_count += hr_line_end_length(self->in) == 1;
        if (*self->in != '"') continue;
        if (++self->in == self->limit || *self->in != '"') break;
    }
    skip_blanks(self);
    return at_cell_end(self) ? NULL : "a cell goes on after its closing quote";
}

static hr_cell finish_cell(splitter *self, const char *start) {
    while (self->out > start && is_blank(self->out[-1])) self->out--;
    while (start < self->out && is_blank(*start)) start++;
    hr_cell cell = {start, (size_t)(self->out - start)};
    *self->out++ = '\0';
    return cell;
}

const char *hr_row_split(hr_row *row, const hr_text_input *input, char separator) {
    size_t available = hr_min((size_t)(input->end - input->next), HR_TABLE_LONGEST_ROW);
    splitter self = {input->next, input->next + available, row->text, separator};
    row->cell_count = 0;
    row->line_count = 1;
    for (size_t index = 0;; index++, self.in++) {
        const char *start = self.out;
        skip_blanks(&self);
        if (self.in < self.limit && *self.in == '"') {
            const char *problem = copy_quoted(&self, row);
            if (problem) return problem;
        }
        while (!at_cell_end(&self)) *self.out++ = *self.in++;
        hr_cell cell = finish_cell(&self, start);
        if (index < HR_TABLE_MOST_COLUMNS) row->cells[index] = cell;
        if (cell.length) row->cell_count = index + 1;
        row->separator_count = index;
        if (self.in == self.limit || *self.in != separator) break;
    }
    if (self.in == self.limit && self.in != input->end) return TOO_LONG;
    if (self.in != input->end && !*self.in) return "there is a zero byte, so this is not text";
    if (row->cell_count > HR_TABLE_MOST_COLUMNS) return "the row has more than 1024 cells";
    row->has_line_end = self.in != input->end;
    row->length = (size_t)(self.in - input->next) + hr_line_end_length(self.in);
    return NULL;
}
