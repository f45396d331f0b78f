// The table `action,id,size,stream`: one event a row, in program order.
#include "trace/read.h"

#include "base/text.h"

enum { ACTION, ID, SIZE, STREAM };

static const hr_column columns[] = {
    {"action", false}, {"id", false}, {"size", false}, {"stream", true}};

static hr_status read_row(hr_trace_builder *builder, hr_table *table) {
    hr_cell action = hr_table_cell(table, ACTION);
    hr_trace_entry entry = {.kind = HR_TRACE_STEP};
    if (hr_is_word(action.text, action.length, "alloc")) {
        entry.kind = HR_TRACE_ALLOCATE;
        HR_TRY(hr_table_natural(table, SIZE, &entry.size));
        if (hr_table_has(table, STREAM)) HR_TRY(hr_table_natural(table, STREAM, &entry.stream));
    } else if (hr_is_word(action.text, action.length, "free")) {
        entry.kind = HR_TRACE_FREE;
    } else if (!hr_is_word(action.text, action.length, "step")) {
        return hr_table_refuse(table, ACTION, "is not alloc, free or step");
    }
    if (entry.kind != HR_TRACE_STEP) HR_TRY(hr_table_natural(table, ID, &entry.block));
    hr_status status = hr_trace_append(builder, &entry);
    if (status == HR_OK || status == HR_ERROR_OUT_OF_MEMORY) return status;
    return hr_table_fail(table, hr_table_line(table), "%s", hr_error_message());
}

static hr_status read_events(hr_reading *reading, hr_table *table) {
    HR_TRY(hr_reading_begin(reading, "events", 0));
    for (;;) {
        bool has_row;
        HR_TRY(hr_table_next(table, &has_row));
        if (!has_row) return HR_OK;
        HR_TRY(read_row(reading->builder, table));
    }
}

const hr_table_format hr_events_format = {{columns, HR_COUNT_OF(columns)}, read_events};
