// The layouts of MindSpore's versions differ, so columns are read by name.
#include "trace/memory_block.h"

#include "base/text.h"
#include "trace/lifetimes.h"
#include "trace/trace.h"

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

// ---- Reading stacks ----

// Cuts `*text` at its first `separator`, and gives what follows that.
static hr_cell split(hr_cell *text, const char *separator) {
    const char *found = memmem(text->text, text->length, separator, strlen(separator));
    if (!found) return (hr_cell){text->text + text->length, 0};
    size_t before = (size_t)(found - text->text);
    hr_cell rest = {found + strlen(separator), text->length - before - strlen(separator)};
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

// ---- Reading rows ----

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

typedef struct reader {
    hr_trace_builder *builder;
    hr_lifetimes rows;
    size_t inner_count;
} reader;

static hr_status add_row(void *user, hr_table *table) {
    reader *self = user;
    bool is_inner = is_inside_another(table);
    self->inner_count += is_inner;
    if (is_inner) return HR_OK;
    hr_lifetime row = {0};
    HR_TRY(read_row(self->builder, table, &row));
    if (row.address) hr_trace_add_features(self->builder, HR_TRACE_HAS_ADDRESSES);
    return hr_lifetimes_add(&self->rows, table, row);
}

static hr_status read_memory_block(hr_reading *reading, hr_table *table) {
    HR_TRY(hr_reading_begin(reading, "memory_block", 0));
    reader self = {.builder = reading->builder};
    size_t ties; // MindSpore's own replay frees first too, so they are no cause for doubt
    hr_status status = hr_table_each_row(table, add_row, &self);
    if (status == HR_OK) status = hr_lifetimes_play(&self.rows, table, self.builder, &ties);
    free(self.rows.rows);
    if (status != HR_OK || !self.inner_count) return status;
    return hr_trace_add_warning(self.builder,
                                "the rows with a time stamp of -1, %zu in all, are tensors inside "
                                "other rows' blocks, and are not counted again",
                                self.inner_count);
}

const hr_table_format hr_memory_block_format = {{columns, HR_COUNT_OF(columns)}, read_memory_block};

// ---- Writing ----
// MindSpore reads the file by position and knows no quotes, so names go only in columns past those
// that it reads. A spreadsheet may also cut a row at semicolons or tabs, so no name has either.

typedef struct writer {
    const hr_trace *trace;
    bool is_wide; // 20 columns, and not 17
    bool keeps_stream_names;
    uint32_t *path; // room for the frames of any stack
    char *cell;     // and for any cell
    FILE *out;
    uint64_t padding;
} writer;

// No cell is longer, so that a row can be read again.
#define LONGEST_CELL (HR_TABLE_LONGEST_ROW / 4)

static char *put_name(char *out, const char *name) {
    const char *end = name + strnlen(name, LONGEST_CELL);
    for (; name < end; name++) {
        bool is_separator = (uint8_t)*name < ' ' || *name == ';' || *name == '|';
        *out++ = (char)(is_separator ? '_' : *name);
    }
    *out = '\0';
    return out;
}

static void print_tag(const writer *self, const char *tag) {
    put_name(self->cell, tag + strspn(tag, " "));
    hr_cell_print(self->out, self->cell);
}

// As many of the innermost frames as are sure to fit.
static void print_stack(const writer *self, uint32_t stack) {
    enum { PER_FRAME = 40 };
    const hr_trace *trace = self->trace;
    size_t depth = 0, length = 0;
    for (; stack; stack = trace->frames[stack].caller) {
        const char *file = trace->texts[trace->frames[stack].file];
        const char *function = trace->texts[trace->frames[stack].function];
        length += strlen(file) + strlen(function) + PER_FRAME;
        if (length > LONGEST_CELL) break;
        self->path[depth++] = stack;
    }
    char *end = self->cell;
    while (depth--) {
        const hr_trace_frame *frame = &trace->frames[self->path[depth]];
        end = put_name(stpcpy(end, "File:"), trace->texts[frame->file]);
        end += snprintf(end, PER_FRAME, ";Line:%" PRIu32 ";Function:", frame->line);
        end = stpcpy(put_name(end, trace->texts[frame->function]), "|");
    }
    *end = '\0';
    hr_cell_print(self->out, self->cell);
}

// MindSpore's sizes include the device's padding.
static uint64_t size_of(const writer *self, const hr_trace_block *block) {
    return block->size ? block->size + self->padding : 0;
}

// The clock is the number of events so far.
static void print_row(const writer *self, const hr_trace_block *block, uint64_t live,
                      uint64_t peak) {
    const hr_trace *trace = self->trace;
    FILE *out = self->out;
    bool is_persistent = block->flags & HR_BUFFER_PERSISTENT;
    (void)fprintf(
        out, "%" PRIu32 ",%" PRId64 ",0x%" PRIx64 ",%" PRIu64 ",Headrace,%" PRIu64 ",",
        block->allocated + 1, block->freed == HR_TRACE_NONE ? INT64_MAX : (int64_t)block->freed + 1,
        block->address, self->keeps_stream_names ? trace->streams[block->stream] : block->stream,
        size_of(self, block));
    if (self->is_wide) (void)fprintf(out, "%" PRIu64 ",", live);
    (void)fprintf(out, "%" PRIu64 ",,,%s,,,", peak, is_persistent ? "Weight" : "Other");
    print_tag(self, trace->texts[block->tag]);
    (void)fputs(",,{},,", out);
    print_stack(self, block->stack);
    if (self->is_wide) (void)fprintf(out, ",%d,0", is_persistent);
    (void)fputs(",\n", out);
}

static void print_table(void *user, FILE *out) {
    writer *self = user;
    const hr_trace *trace = self->trace;
    self->out = out;
    (void)fprintf(out,
                  "start_time_stamp,end_time_stamp,device_addr,stream_id,pool_type,size,%s"
                  "actual_peak_memory,file_name,line_num,type,producer_task,task_name,node_name,"
                  "graph_name,user_tasks,last_user_task,python_stack,%s\n",
                  self->is_wide ? "actual_used_memory," : "",
                  self->is_wide ? "is_persistent,is_small," : "");
    uint64_t live = 0, peak = 0;
    for (size_t i = 0; i < trace->event_count && !ferror(out); i++) {
        const hr_trace_event *event = &trace->events[i];
        if (event->kind == HR_TRACE_FREE) live -= size_of(self, &trace->blocks[event->subject]);
        if (event->kind != HR_TRACE_ALLOCATE) continue;
        const hr_trace_block *block = &trace->blocks[event->subject];
        live += size_of(self, block);
        peak = hr_max(peak, live);
        if (block->size) print_row(self, block, live, peak); // MindSpore refuses a size of 0
    }
}

hr_status hr_trace_write_memory_block(const hr_trace *trace, int column_count, const char *path) {
    HR_REQUIRE(trace);
    HR_REQUIRE(path);
    if (column_count != 17 && column_count != 20) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "memory_block.csv is written with 17 or 20 columns, not %d", column_count);
    }
    writer self = {trace,
                   column_count == 20,
                   true,
                   HR_NEW_ARRAY(uint32_t, trace->frame_count),
                   malloc(LONGEST_CELL + 1),
                   NULL,
                   hr_trace_padding(trace)};
    for (size_t i = 0; i < trace->stream_count; i++) // MindSpore's are indexes, and not handles
        self.keeps_stream_names &= trace->streams[i] <= UINT16_MAX;
    hr_status status =
        self.path && self.cell ? hr_file_print(path, print_table, &self) : HR_NO_HOST_MEMORY();
    free(self.cell);
    free(self.path);
    return status;
}
