import hudson.AbortException

/** Stand-ins for Pipeline's steps. Each refuses a parameter that the real one does not have. */
class Steps {
    final Build build

    Steps(Build build) { this.build = build }

    // Control

    void echo(String message) { build.say(message) }

    void error(String message) { throw new AbortException(message) }

    void unstable(String message) {
        build.say("WARNING: ${message}")
        build.worsen('UNSTABLE')
    }

    String agent() { 'agent' }

    String nonresumable() { 'nonresumable' }

    void retry(Map options, Closure body) {
        takes(options, 'count', 'conditions')
        for (int left = options.count - 1; ; left--) {
            try {
                body()
                return
            } catch (Exception thrown) {
                boolean isLoss = thrown instanceof AgentOfflineException && 'agent' in options.conditions
                if (!left || !(options.conditions ? isLoss : !(thrown instanceof InterruptedException))) {
                    throw thrown
                }
            }
        }
    }

    void catchError(Map options, Closure body) {
        takes(options, 'buildResult', 'stageResult', 'catchInterruptions')
        try {
            body()
        } catch (Throwable thrown) {
            if (thrown instanceof InterruptedException && options.catchInterruptions == false) {
                throw thrown
            }
            build.say("ERROR: ${thrown.message}")
            build.worsen(options.buildResult)
        }
    }

    void parallel(Map branches) {
        List thrown = []
        List threads = branches.values().collect { Closure branch ->
            Thread.start {
                build.turn.lock()
                try {
                    branch()
                } catch (Throwable failure) {
                    thrown << failure
                } finally {
                    build.turn.unlock()
                }
            }
        }
        build.waitingFor { threads*.join() }
        if (thrown) {
            throw thrown.find { !(it instanceof InterruptedException) } ?: thrown[0]
        }
    }

    // Nodes and processes

    /** Understands `(label) && !"name"`. Takes the first node that is free. */
    void node(String expression, Closure body) {
        List fitting = build.request.nodes.findAll { Map node ->
            expression.split(' && ').every { String term ->
                term.startsWith('!') != node.labels.contains(term.replaceAll(/^!?[("]?|[)"]$/, ''))
            }
        }
        if (!fitting) {
            throw new InterruptedException("timed out while waiting for ${expression}")
        }
        while (fitting.every { it.name in build.busyNodes }) {
            build.nodeFreed.await()
        }
        Map node = fitting.find { !(it.name in build.busyNodes) }
        build.busyNodes << node.name
        build.nodesUsed << node.name
        try {
            build.within([cwd: new File(node.workspace), env: node.env + [NODE_NAME: node.name]], body)
        } finally {
            if (build.broken) {
                build.request.nodes.remove(node)
                build.broken = []
            }
            build.busyNodes.remove(node.name)
            build.nodeFreed.signalAll()
        }
    }

    def sh(String script) { sh(script: script) }

    def sh(Map options) {
        takes(options, 'script', 'label', 'returnStatus')
        File script = File.createTempFile('script', '.sh', build.root)
        script.write(options.script.toString(), 'UTF-8')
        String interpreter = options.script.startsWith('#!') ? options.script.readLines()[0].drop(2) : 'sh -xe'
        def launch = new ProcessBuilder(interpreter.tokenize() + script.path)
        cwd().mkdirs()
        launch.directory(cwd()).redirectErrorStream(true).redirectInput(new File('/dev/null'))
        launch.redirectOutput(ProcessBuilder.Redirect.appendTo(build.console))
        launch.command(['env', '-i', "JENKINS_SERVER_COOKIE=${build.root}".toString()] +
            build.context.get().env.collect { name, value -> "${name}=${value}".toString() } + launch.command())
        int status = build.waitingFor { launch.start().waitFor() }
        if (new File(build.root, 'wrapper-lost').delete()) {
            status = -1
        }
        if (new File(build.root, 'agent-lost').delete()) {
            build.broken = ['sh', 'fileExists', 'deleteDir', 'stash', 'archiveArtifacts', 'junit']
        }
        if (new File(build.root, 'aborted').exists()) {
            throw new InterruptedException('Aborted by the user')
        }
        if (build.broken) {
            throw new AgentOfflineException()
        }
        if (status && !options.returnStatus) {
            error "script returned exit code ${status}"
        }
        return options.returnStatus ? status : null
    }

    void checkout(String repository) { sh "git clone --quiet '${repository}' ." }

    // Files

    void dir(String path, Closure body) { build.within([cwd: new File(cwd(), path)], body) }

    void deleteDir() { assert cwd().deleteDir() }

    boolean fileExists(String path) { new File(cwd(), path).exists() }

    String readFile(Map options) {
        takes(options, 'file', 'encoding')
        return new File(cwd(), options.file).getText(options.encoding)
    }

    void stash(Map options) {
        takes(options, 'name', 'includes')
        assert !options.name.any { '?*/\\%!@#$^&|<>[]:;'.contains(it) }
        File store = new File(build.root, "stashes/${options.name}")
        store.deleteDir()
        copy(cwd(), options.includes, store) || error('No files included in stash')
    }

    void unstash(String name) {
        copy(new File(build.root, "stashes/${name}"), '**', cwd()) || error("No such saved stash '${name}'")
    }

    void archiveArtifacts(Map options) {
        takes(options, 'artifacts', 'allowEmptyArchive')
        copy(cwd(), options.artifacts, new File(build.root, 'archive')) || options.allowEmptyArchive || error('No artifacts found')
    }

    Map specific(String number) { [number: number] }

    void copyArtifacts(Map options) {
        takes(options, 'projectName', 'selector', 'filter', 'target', 'optional')
        assert options.projectName == '/folder/job'
        File archive = new File(build.root.parentFile, "${options.selector.number}/archive")
        copy(archive, options.filter, new File(cwd(), options.target)) || options.optional || error('Failed to copy artifacts')
    }

    void junit(Map options) {
        takes(options, 'testResults', 'allowEmptyResults')
        File report = new File(cwd(), options.testResults)
        if (report.exists()) {
            build.junit << report.getText('UTF-8')
            build.worsen(build.junit.last().contains('<failure') ? 'UNSTABLE' : 'SUCCESS')
        } else if (!options.allowEmptyResults) {
            error 'No test report files were found'
        }
    }

    void publishHTML(Map options) {
        takes(options, 'target')
        Map target = options.target
        takes(target, 'reportName', 'reportDir', 'reportFiles', 'includes', 'keepAll', 'alwaysLinkToLastBuild', 'allowMissing')
        File published = new File(build.root, "htmlreports/${target.reportName}")
        assert !published.exists(), 'the build would get the link twice'
        copy(new File(cwd(), target.reportDir), target.includes, published)
    }

    private File cwd() {
        assert build.context.get().cwd, 'this step needs a node'
        return build.context.get().cwd
    }

    private static void takes(Map options, String... names) {
        assert names.toList().containsAll(options.keySet())
    }

    /** Each pattern is a file, or ends in `**`. Returns the number of files. */
    private static int copy(File base, String patterns, File target) {
        return patterns.tokenize(',').sum { copyMatches(base, it, target) }
    }

    private static int copyMatches(File base, String pattern, File target) {
        File top = new File(base, pattern - '**')
        List files = top.isFile() ? [top] : []
        if (pattern.endsWith('**') && top.isDirectory()) {
            top.eachFileRecurse(groovy.io.FileType.FILES) { files << it }
        }
        files.each { File file ->
            File copied = new File(target, file.path.drop(base.path.length()))
            copied.parentFile.mkdirs()
            copied.bytes = file.bytes
        }
        return files.size()
    }
}
