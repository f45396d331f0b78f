// Telling a file's format from its content.
#include "trace/read.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

hr_status hr_reading_begin(hr_reading *self, const char *format, unsigned features) {
    hr_trace_desc desc = {sizeof desc, format, features};
    return hr_trace_builder_create(&desc, &self->builder);
}

static hr_status read_table(hr_reading *self) {
    hr_table *table;
    size_t layout;
    HR_TRY(hr_table_open(self->name, self->source, &table));
    hr_status status = hr_table_read_header(table, &hr_events_format.layout, 1, &layout);
    if (status == HR_OK) status = hr_events_format.read(self, table);
    hr_table_close(table);
    return status;
}

hr_status hr_trace_create_from_file(const char *path, const hr_trace_options *options,
                                    const hr_trace **out_trace) {
    HR_REQUIRE(path);
    HR_REQUIRE(out_trace);
    hr_reading self = {.name = path};
    if (options)
        HR_TRY(hr_struct_read(&self.options, sizeof self.options, options, "hr_trace_options"));
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return hr_fail_errno(errno, "cannot open %s", path);
    self.source = hr_bytes_of_file(&file);
    hr_status status = read_table(&self);
    close(file);
    if (status == HR_OK) return hr_trace_create(self.builder, out_trace);
    hr_trace_builder_release(self.builder);
    return status;
}
