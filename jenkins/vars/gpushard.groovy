// The `gpushard` step and `gpushard.merge`. docs/jenkins.md is their manual.
//
// Jenkins saves the pipeline at every step, so whatever lives across one is a string, a number,
// a list or a map. Calls keep to the script sandbox's default list, which lacks GString + GString.

import groovy.json.JsonSlurper
import groovy.transform.Field

// What this build knows of each run, by the name of its directory.
@Field Map runs = [:]
// The build whose durations all runs use. It is chosen once, since it decides the partitions.
@Field Integer historyBuild = null
// The builds that may hold a record of earlier runs, newest first. They too are chosen once.
@Field List earlierBuilds = null

void call(Map options) {
    checkOptions(options, ['name', 'args', 'partition', 'log', 'unstable', 'command'])
    if (!['run', 'pytest'].contains((options.command ?: 'run').toString())) {
        error "gpushard: command is '${options.command}'; give 'run' or 'pytest'"
    }
    String id = options.partition ? "${options.name}.part-${partNumber(options.partition)}" : options.name
    List args = checkedArguments(options.containsKey('args') ? options.args : [])
    Map run = runs[id] ?: [id: id, path: 'gpushard-runs/' + id]
    runs[id] = run
    if (run.active || (run.finished && fileExists(run.path))) {
        error "gpushard: the name '${id}' is taken in this build; give each row and stage its " +
            'own, and clean the workspace before a retry'
    }
    run.active = true
    try {
        restore(run)
        List command = [options.command ?: 'run', run.stashed ? '--resume' : '--run-dir', run.path, '--expect-gpus', '1']
        if (options.partition) {
            run.partOf = options.name.toString()
            command += ['--partition', options.partition]
        }
        // The caller's arguments come last, so that they win.
        int status = runAndKeep(run, command + historyArguments(run, options.name) + args, options.log)
        if (needsAnotherNode(status)) {
            error "[gpushard] infrastructure: ${id} ended on ${env.NODE_NAME} (script returned exit code ${status}); " +
                'call the step on another node to resume'
        }
        failUnlessPassed(run, status)
        markIncidents(run, options.unstable != false)
    } finally {
        run.active = false
    }
}

void merge(Map options) {
    checkOptions(options, ['name'])
    Map whole = [id: options.name, path: 'gpushard-runs/' + options.name]
    List ids = runs.keySet().findAll { runs[it].partOf == options.name && runs[it].stashed }.toList()
    if (!ids) {
        error "gpushard: no part of '${options.name}' has run in this build, so nothing was tested"
    }
    List command = ['merge', '--run-dir', whole.path]
    for (String id : ids) {
        restore(runs[id])
        command.add(runs[id].path)
    }
    restore(whole)
    int status = runCommand(whole, command, null)
    keepFiles(whole)  // The parts have published their own JUnit.
    dir(scratchOf(whole)) { deleteDir() }
    fetchRecords(whole, options.name)
    keepHistory(whole, true)
    failUnlessPassed(whole, status)
}

private void checkOptions(Map options, List known) {
    def unknown = options.keySet().find { !known.contains(it) }
    if (unknown) {
        error "gpushard: unknown parameter '${unknown}'; it takes ${known.join(', ')}"
    }
    // The name goes into a path, a stash's name and an Ant pattern.
    if (!options.name?.toString()?.matches('[A-Za-z0-9][A-Za-z0-9_.-]{0,199}')) {
        error "gpushard: name is '${options.name}'; give one of letters, digits and _.- that no " +
            "other row or stage uses, such as 'gfx1100-fixed'"
    }
}

private int partNumber(partition) {
    if (!partition.toString().matches('[0-9]{1,6}/[0-9]{1,6}')) {
        error "gpushard: partition is '${partition}'; give K/N as text, such as '2/4'"
    }
    return Integer.parseInt(partition.toString().replaceFirst('/.*', ''))
}

private List checkedArguments(args) {
    if (!(args instanceof List) || args.any { it == null || it instanceof List }) {
        error "gpushard: args is ${args}; give a list of words, such as ['--build-dir', 'build']"
    }
    def ours = args.find { it.toString().matches('--(run-dir|resume|partition)(=.*)?') }
    if (ours) {
        error "gpushard: take ${ours} out of args; the step sets it from name and partition"
    }
    return args
}

// Leaves what this build has stashed of the run, and nothing of an earlier build's.
private void restore(Map run) {
    dir(run.path) { deleteDir() }
    if (run.stashed) {
        unstash 'gpushard-' + run.id
    }
}

// Gathers the durations and the newest record in one directory, which --history takes whole.
private List historyArguments(Map run, name) {
    if (historyBuild == null) {
        historyBuild = chooseHistoryBuild()
    }
    String target = scratchOf(run) + '/0'
    dir(scratchOf(run)) { deleteDir() }
    boolean hasDurations = historyBuild > 0 && fetch(run, historyBuild, name, 'results.json', target)
    fetchRecords(run, name)
    return hasDurations || run.records ? ['--history', target + '/gpushard-runs/' + name] : []
}

// Also those of the two builds before the newest: builds that overlap each lack the other's run.
private void fetchRecords(Map run, name) {
    if (earlierBuilds == null) {
        earlierBuilds = completedBuilds(50)
    }
    run.records = []
    int end = earlierBuilds.size()
    for (int age = 0; age < end; age++) {
        String target = scratchOf(run) + '/' + run.records.size()
        if (fetch(run, earlierBuilds[age], name, 'history.sqlite', target)) {
            run.records.add(target + '/gpushard-runs/' + name + '/history.sqlite')
            end = end > age + 3 ? age + 3 : end
        }
    }
}

private String scratchOf(Map run) {
    return 'gpushard-runs/.history/' + run.id
}

private boolean fetch(Map run, int build, name, String file, String target) {
    if (run.cannotCopy) {
        return false
    }
    String path = 'gpushard-runs/' + name + '/' + file
    try {
        copyArtifacts projectName: '/' + currentBuild.fullProjectName, filter: path, target: target,
            selector: specific(build.toString()), optional: true
    } catch (NoSuchMethodError absent) {
        run.cannotCopy = true
        echo 'gpushard: history is not carried between builds without the Copy Artifact plugin'
    } catch (hudson.AbortException refused) {
        run.cannotCopy = true
        echo "gpushard: no history from build ${build}: ${refused.message}"
    }
    return fileExists(target + '/' + path)
}

private List completedBuilds(int most) {
    List numbers = []
    def earlier = currentBuild.previousCompletedBuild
    while (earlier != null && numbers.size() < most) {
        numbers.add(earlier.number)
        earlier = earlier.previousCompletedBuild
    }
    return numbers
}

// Adds the run to the earlier records. If that fails it costs a line, and never the build.
private void keepHistory(Map run, boolean isLastAttempt) {
    try {
        if (fileExists(run.path + '/journal.jsonl')) {
            writeHistory(run)
            if (isLastAttempt && !run.hasPage) {
                run.hasPage = true
                publishHTML target: [reportName: 'gpushard history ' + run.id, reportDir: run.path,
                    reportFiles: 'history.html', includes: 'history.html,gpushard-history.css',
                    keepAll: true, alwaysLinkToLastBuild: true, allowMissing: true]
            }
        }
    } catch (NoSuchMethodError absent) {
        echo 'gpushard: without the HTML Publisher plugin, history.html is only archived'
    } catch (InterruptedException abort) {
        throw abort
    } catch (Exception trouble) {
        echo "gpushard: ${run.id} has no history in this build: ${trouble.message}"
    }
}

private void writeHistory(Map run) {
    List files = ['history.sqlite', 'history.html', 'gpushard-history.css'].collect { run.path + '/' + it }
    String line = commandLine(['history', '--save', files[0], '--html', files[1]] + run.records + [run.path])
    String script = '#!/bin/bash\nexec ' + line + ' > /dev/null'
    if (sh(script: script, label: 'gpushard history ' + run.id, returnStatus: true) != 0) {
        error "is the node's gpushard older than 0.2.0?"
    }
    archiveArtifacts artifacts: files.join(','), allowEmptyArchive: true
}

// A red build may have stopped early, so a recent one that ran every test is better.
private int chooseHistoryBuild() {
    def last = currentBuild.previousCompletedBuild
    def earlier = last
    for (int age = 0; age < 10 && earlier != null; age++) {
        if (earlier.resultIsBetterOrEqualTo('UNSTABLE')) {
            return earlier.number
        }
        earlier = earlier.previousCompletedBuild
    }
    return last == null ? 0 : last.number
}

private int runAndKeep(Map run, List command, log) {
    int status = 0
    try {
        status = runCommand(run, command, log)
    } catch (InterruptedException abort) {
        try {
            keepFiles(run)
            publishResults(run)
        } catch (Exception trouble) {  // It must not take the place of the abort.
            echo "gpushard: cannot keep the reports of ${run.id}: ${trouble.message}"
        }
        throw abort
    }
    if (fileExists(run.path + '/journal.jsonl')) {
        stash name: 'gpushard-' + run.id, includes: run.path + '/**'
        run.stashed = true
    }
    keepFiles(run)
    // The node that finishes the run publishes it, so that no test counts twice.
    if (!needsAnotherNode(status)) {
        publishResults(run)
    }
    if (!run.partOf) {  // The merge keeps that of the whole.
        keepHistory(run, !needsAnotherNode(status))
    }
    return status
}

private int runCommand(Map run, List command, log) {
    String line = commandLine(command)
    // On an abort, the shell and tee stay until gpushard has written its reports.
    String script = !log ? "exec ${line}" : """\
        trap : TERM
        ${line} 2>&1 | (trap '' TERM; exec tee -a -- ${shellWord(log)})
        exit "\${PIPESTATUS[0]}"
    """
    return sh(script: '#!/bin/bash\n' + script, label: 'gpushard ' + run.id, returnStatus: true)
}

private String commandLine(List command) {
    return 'gpushard ' + command.collect { shellWord(it) }.join(' ')
}

private String shellWord(word) {
    return "'" + word.toString().replace("'", "'\\''") + "'"
}

// A negative status is Jenkins' own: the script never started, or its node went silent.
private boolean needsAnotherNode(int status) {
    return status == 75 || status < 0
}

private void keepFiles(Map run) {
    if (fileExists(run.path)) {
        archiveArtifacts artifacts: run.path + '/**', allowEmptyArchive: true
    }
}

private void publishResults(Map run) {
    if (!run.finished && fileExists(run.path + '/junit.xml')) {
        try {
            junit testResults: run.path + '/junit.xml', allowEmptyResults: true
        } catch (NoSuchMethodError absent) {
            echo 'gpushard: without the JUnit plugin, junit.xml is only archived'
        }
        run.finished = true
    }
}

private void failUnlessPassed(Map run, int status) {
    if (status == 127) {
        error "gpushard is not on the PATH of ${env.NODE_NAME}; install it there"
    }
    if (status != 0) {
        error "gpushard: ${run.id} did not pass (script returned exit code ${status})"
    }
    if (!fileExists(run.path + '/summary.json')) {
        error "gpushard: ${run.id} ran no test; take --dry-run, --help or --failed-from out of args"
    }
}

// Only the count is printed: an incident's own words would make a log classifier blame the node.
private void markIncidents(Map run, boolean asUnstable) {
    int count = countIncidents(readFile(file: run.path + '/summary.json', encoding: 'UTF-8'))
    if (count > 0 && !run.marked) {
        run.marked = true
        String note = "${run.id}: recovered from ${count} GPU incident(s), see ${run.path}/report.html"
        currentBuild.description = (currentBuild.description ? currentBuild.description + '\n' : '') + note
        if (asUnstable) {
            unstable note
        }
    }
}

@NonCPS
private int countIncidents(String summary) {
    return new JsonSlurper().parseText(summary)['incidents'].size()
}
