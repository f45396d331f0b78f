// MindSpore's memory_block.csv: one allocation a row, with its life on a logical clock. The layouts
// of its versions differ, so columns go by name.
#include "trace/lifetimes.h"

#include "base/text.h"

#include <headrace/buffer.h>

enum { START, END, SIZE, ADDRESS, STREAM, TYPE, NODE, FILE_NAME, LINE, STACK, PERSISTENT };

static const hr_column columns[] = {
    {"start_time_stamp", false}, {"end_time_stamp", false}, {"size", false},
    {"device_addr", true},       {"stream_id", true},       {"type", true},
    {"node_name", true},         {"file_name", true},       {"line_num", true},
    {"python_stack", true},      {"is_persistent", true},
};

// The end of a block that is never freed is 2^63 - 1, which spreadsheets round.
#define LEAST_NEVER 9000000000000000000U

static bool cell_is(const hr_table *table, size_t column, const char *lower_case_word) {
    hr_cell cell = hr_table_cell(table, column);
    return hr_is_word(cell.text, cell.length, lower_case_word);
}

static bool is_persistent(const hr_table *table) {
    return cell_is(table, TYPE, "weight") || cell_is(table, TYPE, "constantvalue") ||
           cell_is(table, TYPE, "geconst") || cell_is(table, PERSISTENT, "1") ||
           cell_is(table, PERSISTENT, "true");
}

// ---- Stacks ----

// Cuts `*text` at its first `mark`, and gives what follows that.
static hr_cell split(hr_cell *text, const char *mark) {
    const char *found = memmem(text->text, text->length, mark, strlen(mark));
    if (!found) return (hr_cell){text->text + text->length, 0};
    size_t before = (size_t)(found - text->text);
    hr_cell rest = {found + strlen(mark), text->length - before - strlen(mark)};
    text->length = before;
    return rest;
}

static hr_status push_frame(hr_trace_builder *builder, hr_cell file, hr_cell line, hr_cell function,
                            uint32_t *stack) {
    hr_trace_frame frame = {.caller = *stack};
    uint64_t number;
    split(&line, "."); // a column with gaps comes back from pandas as 120.0
    if (hr_parse_natural(line.text, line.length, UINT32_MAX, &number))
        frame.line = (uint32_t)number;
    HR_TRY(hr_trace_add_text(builder, file.text, file.length, &frame.file));
    HR_TRY(hr_trace_add_text(builder, function.text, function.length, &frame.function));
    return hr_trace_add_frame(builder, &frame, stack);
}

// "File:f;Line:n;Function:g|" for each frame, from the outermost. Without any, the place in
// MindSpore's own source has to do.
static hr_status read_stack(hr_trace_builder *builder, const hr_table *table, uint32_t *out_stack) {
    hr_cell rest = hr_table_cell(table, STACK), own_file = hr_table_cell(table, FILE_NAME);
    if (!rest.length && own_file.length)
        return push_frame(builder, own_file, hr_table_cell(table, LINE), rest, out_stack);
    while (rest.length) {
        hr_cell file = rest;
        rest = split(&file, "|");
        hr_cell line = split(&file, ";Line:"), function = split(&line, ";Function:");
        if (strncmp(file.text, "File:", 5) == 0) file = split(&file, "File:");
        HR_TRY(push_frame(builder, file, line, function, out_stack));
    }
    return HR_OK;
}

// ---- Rows ----

static hr_status read_row(hr_trace_builder *builder, hr_table *table, hr_lifetime *row) {
    HR_TRY(hr_table_check_whole(table));
    uint64_t start, end = HR_NEVER;
    HR_TRY(hr_table_natural(table, START, &start));
    if (start >= LEAST_NEVER) return hr_table_refuse(table, START, "is too large");
    if (!hr_table_is_at_least(table, END, LEAST_NEVER)) HR_TRY(hr_table_natural(table, END, &end));
    if (end < start) return hr_table_refuse(table, END, "is before the start");
    row->start = (int64_t)start;
    row->requested = row->end = (int64_t)end;
    HR_TRY(hr_table_natural(table, SIZE, &row->size));
    if (!hr_table_is_blank(table, ADDRESS)) HR_TRY(hr_table_natural(table, ADDRESS, &row->address));
    if (!hr_table_is_blank(table, STREAM)) HR_TRY(hr_table_natural(table, STREAM, &row->stream));
    row->flags = is_persistent(table) ? HR_BUFFER_PERSISTENT : 0;
    bool has_node = hr_table_cell(table, NODE).length != 0;
    hr_cell tag = hr_table_text(table, has_node || cell_is(table, TYPE, "other") ? NODE : TYPE);
    hr_status status = hr_trace_add_text(builder, tag.text, tag.length, &row->tag);
    if (status == HR_OK) status = read_stack(builder, table, &row->stack);
    return hr_reading_blame(status, table, hr_table_line(table));
}

// A tensor that a compiled graph has planned inside one of its blocks has -1 for both stamps.
static bool is_inside_another(hr_table *table) {
    int64_t start, end;
    return hr_table_cell(table, START).text[0] == '-' &&
           hr_table_integer(table, START, &start) == HR_OK && start == -1 &&
           hr_table_integer(table, END, &end) == HR_OK && end == -1;
}

static hr_status read_rows(hr_trace_builder *builder, hr_table *table, hr_lifetimes *rows) {
    size_t inner_count = 0;
    for (;;) {
        bool has_row;
        HR_TRY(hr_table_next(table, &has_row));
        if (!has_row) break;
        if (is_inside_another(table)) {
            inner_count++;
            continue;
        }
        hr_lifetime row = {0};
        HR_TRY(read_row(builder, table, &row));
        HR_TRY(hr_lifetimes_add(rows, table, row));
        if (row.address) builder->trace.features |= HR_TRACE_HAS_ADDRESSES;
    }
    size_t ties; // MindSpore's own replay frees first too, so they are no cause for doubt
    HR_TRY(hr_lifetimes_play(rows, table, builder, &ties));
    if (!inner_count) return HR_OK;
    return hr_trace_add_warning(builder,
                                "the rows with a time stamp of -1, %zu in all, are tensors inside "
                                "other rows' blocks, and are not counted again",
                                inner_count);
}

static hr_status read_memory_block(hr_reading *reading, hr_table *table) {
    HR_TRY(hr_reading_begin(reading, "memory_block", 0));
    hr_lifetimes rows = {0};
    hr_status status = read_rows(reading->builder, table, &rows);
    free(rows.rows);
    return status;
}

const hr_table_format hr_memory_block_format = {{columns, HR_COUNT_OF(columns)}, read_memory_block};
